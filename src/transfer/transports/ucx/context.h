#pragma once

#include <ucp/api/ucp.h>

#include <map>
#include <mutex>

#include "base/shared_library.h"
#include "memory/cuda.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The calls of UCX that the transport makes.
struct Ucp {
  SharedLibrary library{"libucp.so.0", "UCX (the package libucx0)"};

  GPUWIRE_IMPORT(ucp_, cleanup);
  GPUWIRE_IMPORT(ucp_, config_modify);
  GPUWIRE_IMPORT(ucp_, config_read);
  GPUWIRE_IMPORT(ucp_, config_release);
  GPUWIRE_IMPORT(ucp_, context_query);
  GPUWIRE_IMPORT(ucp_, ep_close_nbx);
  GPUWIRE_IMPORT(ucp_, ep_create);
  GPUWIRE_IMPORT(ucp_, ep_flush_nbx);
  GPUWIRE_IMPORT(ucp_, ep_rkey_unpack);
  GPUWIRE_IMPORT(ucp_, get_nbx);
  GPUWIRE_IMPORT(ucp_, get_version_string);
  GPUWIRE_IMPORT(ucp_, init_version);
  GPUWIRE_IMPORT(ucp_, mem_map);
  GPUWIRE_IMPORT(ucp_, mem_unmap);
  GPUWIRE_IMPORT(ucp_, put_nbx);
  GPUWIRE_IMPORT(ucp_, request_check_status);
  GPUWIRE_IMPORT(ucp_, request_free);
  GPUWIRE_IMPORT(ucp_, rkey_buffer_release);
  GPUWIRE_IMPORT(ucp_, rkey_destroy);
  GPUWIRE_IMPORT(ucp_, rkey_pack);
  GPUWIRE_IMPORT(ucp_, worker_arm);
  GPUWIRE_IMPORT(ucp_, worker_create);
  GPUWIRE_IMPORT(ucp_, worker_destroy);
  GPUWIRE_IMPORT(ucp_, worker_get_address);
  GPUWIRE_IMPORT(ucp_, worker_get_efd);
  GPUWIRE_IMPORT(ucp_, worker_progress);
  GPUWIRE_IMPORT(ucp_, worker_release_address);
  decltype(&ucs_status_string) describe =
      library.find<decltype(ucs_status_string)>("ucs_status_string");

  /// Throws Error unless `status` is UCS_OK.
  void check(ucs_status_t status, const char* action) const;
};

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
  /// Draining may carry out what the peer has queued.
  void close(bool drains = true);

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

/// UCX uses the calling thread's CUDA context. The thread is the engine's own.
inline void enter_gpu_of(const Region& region) {
  if (region.on_gpu()) cuda::set_device(region.gpu);
}

}  // namespace gpuwire::detail
