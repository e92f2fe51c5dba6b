#include "transfer/transport.h"
#include "transfer/transports/cuda_ipc/cuda_ipc.h"
#include "transfer/transports/rdma/rdma.h"
#include "transfer/transports/shm/shm.h"
#include "transfer/transports/tcp/tcp.h"
#include "transfer/transports/ucx/ucx.h"

namespace gpuwire::detail {
namespace {

struct Entry {
  const char* name;
  std::unique_ptr<Transport> (*make)(Resources&);
  bool is_direct = false;
};

constexpr std::array kTransports{Entry{"shm", make_shm, true},
                                 Entry{"cuda-ipc", make_cuda_ipc, true}, Entry{"rdma", make_rdma},
                                 Entry{"ucx", make_ucx}, Entry{"tcp", make_tcp}};

}  // namespace

std::vector<std::string> transport_names() {
  std::vector<std::string> names;
  names.reserve(kTransports.size());
  for (const Entry& entry : kTransports) names.emplace_back(entry.name);
  return names;
}

std::vector<NamedTransport> make_transports(Resources& resources) {
  std::vector<NamedTransport> transports;
  transports.reserve(kTransports.size());
  for (const Entry& entry : kTransports)
    transports.push_back({entry.name, entry.make(resources), entry.is_direct});
  return transports;
}

}  // namespace gpuwire::detail
