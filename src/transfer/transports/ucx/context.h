#pragma once

#include <ucp/api/ucp.h>

#include <map>
#include <mutex>

#include "base/shared_library.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The calls of UCX that the transport makes.
struct Ucp {
  SharedLibrary library{"libucp.so.0", "UCX (the package libucx0)"};

#define GPUWIRE_UCP(name)                                               \
  decltype(&ucp_##name) name /* NOLINT(bugprone-macro-parentheses) */ = \
      library.find<decltype(ucp_##name)>("ucp_" #name)
  GPUWIRE_UCP(cleanup);
  GPUWIRE_UCP(config_modify);
  GPUWIRE_UCP(config_read);
  GPUWIRE_UCP(config_release);
  GPUWIRE_UCP(context_query);
  GPUWIRE_UCP(ep_close_nbx);
  GPUWIRE_UCP(ep_create);
  GPUWIRE_UCP(ep_flush_nbx);
  GPUWIRE_UCP(ep_rkey_unpack);
  GPUWIRE_UCP(get_nbx);
  GPUWIRE_UCP(get_version_string);
  GPUWIRE_UCP(init_version);
  GPUWIRE_UCP(mem_map);
  GPUWIRE_UCP(mem_unmap);
  GPUWIRE_UCP(put_nbx);
  GPUWIRE_UCP(request_check_status);
  GPUWIRE_UCP(request_free);
  GPUWIRE_UCP(rkey_buffer_release);
  GPUWIRE_UCP(rkey_destroy);
  GPUWIRE_UCP(rkey_pack);
  GPUWIRE_UCP(worker_arm);
  GPUWIRE_UCP(worker_create);
  GPUWIRE_UCP(worker_destroy);
  GPUWIRE_UCP(worker_get_address);
  GPUWIRE_UCP(worker_get_efd);
  GPUWIRE_UCP(worker_progress);
  GPUWIRE_UCP(worker_release_address);
#undef GPUWIRE_UCP
  decltype(&ucs_status_string) describe =
      library.find<decltype(ucs_status_string)>("ucs_status_string");

  /// Throws Error unless `status` is UCS_OK.
  void check(ucs_status_t status, const char* action) const;
};

/// The RDMA ports of this machine that are up, as "mlx5_0:1".
std::vector<std::string> active_rdma_ports();

/// One engine's UCX, and the memory that it has mapped. Any thread may use it.
class UcxContext {
 public:
  /// Throws Error. `address` is the engine's.
  explicit UcxContext(const std::string& address);
  UcxContext(const UcxContext&) = delete;
  UcxContext& operator=(const UcxContext&) = delete;
  ~UcxContext() { ucp.cleanup(handle); }

  /// Maps it the first time. Throws Error.
  ucp_mem_h map(const Region& region);
  void unmap(const Region& region);

  const Ucp ucp;
  ucp_context_h handle = nullptr;
  std::string devices;

 private:
  std::mutex mutex_;
  std::map<std::uint64_t, ucp_mem_h> mapped_;
};

/// A UCX worker for one peer, driven by one of the engine's. Destroying it is the only sure way to
/// stop all that a frozen peer has in flight. It belongs to its loop's thread.
class UcxWorker : public EventLoop::Source {
 public:
  UcxWorker(Resources& resources, std::shared_ptr<UcxContext> context);

  /// Creates the worker and returns its address. Throws Error.
  static Message open(const std::shared_ptr<UcxWorker>& self);
  void close();

  EventLoop& loop;

 protected:
  TimePoint service() override;

  const std::shared_ptr<UcxContext> context_;
  const Ucp& ucp_;
  ucp_worker_h worker_ = nullptr;

 private:
  const Duration spin_;
  TimePoint poll_until_;
};

}  // namespace gpuwire::detail
