#include "transfer/transport.h"
#include "transfer/transports/cuda_ipc/cuda_ipc.h"
#include "transfer/transports/rdma/rdma.h"
#include "transfer/transports/shm/shm.h"
#include "transfer/transports/tcp/tcp.h"
#include "transfer/transports/ucx/ucx.h"

namespace gpuwire::detail {
namespace {

/// Which values of TransferOptions::transport allow a transport. One that loads another library
/// into the process is not for a peer to switch on.
enum class AllowedBy { any, auto_or_name, name };

struct Entry {
  bool is_allowed(const std::string& option) const {
    return allowed_by == AllowedBy::any || option == name ||
           (allowed_by == AllowedBy::auto_or_name && option == "auto");
  }

  const char* name;
  std::unique_ptr<Transport> (*make)(Resources&);
  AllowedBy allowed_by = AllowedBy::any;
  bool is_direct = false;
};

constexpr std::array kTransports{
    Entry{"shm", make_shm, AllowedBy::any, true},
    Entry{"cuda-ipc", make_cuda_ipc, AllowedBy::any, true},
    Entry{"rdma", make_rdma, AllowedBy::auto_or_name},
    Entry{"ucx", make_ucx, AllowedBy::name},  // It can abort the process.
    Entry{"tcp", make_tcp}};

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
  for (const Entry& entry : kTransports) {
    transports.push_back({entry.name, entry.make(resources), entry.is_direct,
                          entry.is_allowed(resources.options.transport)});
  }
  return transports;
}

}  // namespace gpuwire::detail
