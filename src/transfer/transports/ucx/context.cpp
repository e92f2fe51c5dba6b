#include "transfer/transports/ucx/context.h"

#include <fmt/core.h>

#include "base/limits.h"
#include "base/text.h"
#include "base/thread.h"
#include "memory/gpu.h"
#include "net/net_device.h"
#include "peer/handshake.h"
#include "verbs/ports.h"

namespace gpuwire::detail {

void Ucp::check(ucs_status_t status, const char* action) const {
  if (status == UCS_OK) return;
  throw Error(Layer::system, fmt::format("UCX could not {}: {}", action, describe(status)),
              "Check ucx_info -d and the UCX_ variables, or choose another transport.");
}

UcxContext::UcxContext(const std::string& address) {
  // UCX aborts the process if it cannot start its thread.
  if (const auto advice = advice_on_exhausted_limit(8, 2))
    throw Error(Layer::system, "UCX cannot start within this process's limits", *advice);
  start_thread("gw-ucx", {}, [] {});
  // That cache misses what a statically linked CUDA runtime allocates, and takes it for host
  // memory.
  if (std::getenv("UCX_MEMTYPE_CACHE") == nullptr)
    ucp.library.find<ucs_status_t(const char*, const char*)>("ucs_global_opts_set_value")(
        "MEMTYPE_CACHE", "n");
  ucp_config_t* read = nullptr;
  ucp.check(ucp.config_read(nullptr, nullptr, &read), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucp.config_release);
  // The cache would give a GPU address that has been freed and allocated again its old key.
  if (std::getenv("UCX_RCACHE_ENABLE") == nullptr)
    ucp.check(ucp.config_modify(config.get(), "RCACHE_ENABLE", "n"), "turn its cache off");
  if (const char* chosen = std::getenv("UCX_NET_DEVICES")) {
    devices = chosen;
  } else {
    // By default UCX would listen for TCP on every interface.
    std::vector<std::string> names = active_rdma_ports();
    names.push_back(interface_with(resolve_peer(address, 0)));
    devices = join(names, ",");
    ucp.check(ucp.config_modify(config.get(), "NET_DEVICES", devices.c_str()), "choose devices");
  }
  ucp_params_t params{};
  params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
  params.features = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP;
  params.mt_workers_shared = 1;
  ucp.check(ucp.init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config.get(), &handle),
            "start");
}

ucp_mem_h UcxContext::map(const Region& region) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = mapped_.find(region.id); found != mapped_.end()) return found->second;
  ucp_context_attr_t capabilities{};
  capabilities.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
  ucp.check(ucp.context_query(handle, &capabilities), "describe itself");
  if (region.on_gpu() && (capabilities.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) == 0) {
    throw Error(Layer::build,
                fmt::format("UCX {} has no CUDA support here", ucp.get_version_string()),
                "Install a UCX that was built with CUDA, or use tcp for GPU memory.");
  }
  const GpuScope scope(region.on_gpu() ? region.usable_by() : std::nullopt);
  ucp_mem_map_params_t params{};
  params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
  params.address = region.data;
  params.length = region.size;
  params.memory_type = region.on_gpu() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
  if (region.is_read_only) {
    params.field_mask |= UCP_MEM_MAP_PARAM_FIELD_PROT;
    params.prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ;
  }
  ucp_mem_h memory = nullptr;
  ucp.check(ucp.mem_map(handle, &params, &memory), "register memory");
  return mapped_[region.id] = memory;
}

void UcxContext::unmap(const Region& region) {
  const std::scoped_lock lock(mutex_);
  if (const auto node = mapped_.extract(region.id)) ucp.mem_unmap(handle, node.mapped());
}

UcxWorker::UcxWorker(Resources& resources, std::shared_ptr<UcxContext> context)
    : loop(resources.workers.next()),
      context_(std::move(context)),
      ucp_(context_->ucp),
      spin_(resources.options.spin) {}

Message UcxWorker::open(const std::shared_ptr<UcxWorker>& self) {
  const Ucp& ucp = self->ucp_;
  ucp_worker_params_t params{};
  params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
  params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
  ucp.check(ucp.worker_create(self->context_->handle, &params, &self->worker_), "create a worker");
  try {
    int events = -1;
    ucp.check(ucp.worker_get_efd(self->worker_, &events), "watch its worker");
    self->loop.add(self, events, EventLoop::Trigger::readable);
    ucp_address_t* address = nullptr;
    std::size_t length = 0;
    ucp.check(ucp.worker_get_address(self->worker_, &address, &length), "give its address");
    const auto* const bytes = reinterpret_cast<const std::byte*>(address);
    Message copy(bytes, bytes + length);
    ucp.worker_release_address(self->worker_, address);
    return copy;
  } catch (const Error&) {
    self->close();
    throw;
  }
}

void UcxWorker::close(bool drains) {
  if (worker_ == nullptr) return;
  loop.remove(*this);
  // Lets it notice that the peer has gone, and drop what it had queued for that.
  for (int turns = 0; drains && turns < 1000 && ucp_.worker_progress(worker_) != 0; ++turns) {
  }
  ucp_.worker_destroy(std::exchange(worker_, nullptr));
}

TimePoint UcxWorker::service() {
  unsigned events = 0;
  while (events < 64 && ucp_.worker_progress(worker_) != 0) ++events;
  const TimePoint now = Clock::now();
  if (events != 0) poll_until_ = now + spin_;
  return now <= poll_until_ || ucp_.worker_arm(worker_) != UCS_OK ? kAtOnce : kNever;
}

}  // namespace gpuwire::detail
