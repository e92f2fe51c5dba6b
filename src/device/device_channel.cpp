#include "gpuwire/device_channel.h"

#include <fmt/core.h>

#include <bit>

#include "base/text.h"
#include "base/thread.h"
#include "device/mlx5_queue.h"
#include "device/proxy.h"
#include "memory/gpu.h"
#include "transfer/core.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void check(const Region& local, const DeviceChannelOptions& options) {
  const std::vector<std::string> paths{"auto", "direct", "proxy", "mlx5"};
  if (std::count(paths.begin(), paths.end(), options.path) == 0)
    throw Error(Layer::config, "'" + options.path + "' is not a path",
                suggest(options.path, paths));
  if (!std::has_single_bit(options.queue_size) || options.queue_size > 32768) {
    throw Error(Layer::config, fmt::format("queue_size is {}", options.queue_size),
                "Give a power of two, up to 32768.");
  }
  require_timeout(options.timeout, "timeout");
  require_gpu(options.gpu, "a device channel");
  if (local.kind == MemoryKind::host || (local.on_gpu() && local.gpu != options.gpu)) {
    throw Error(Layer::lifecycle,
                fmt::format("kernels on GPU {} cannot use the local registration", options.gpu),
                "Register that GPU's memory, or pinned memory.");
  }
}

void require_signal_order(Lease& lease) {
  const auto use = lease.use();
  if (!use) throw stale_descriptor();
  if (lease.route->kernels_see_order) return;
  throw Error(Layer::device,
              "the peer's GPU does not keep a NIC's writes in order for a running kernel, so a "
              "signal could arrive before its data",
              "Have the peer register pinned memory, or set its rdma.stage_gpu_memory and use the "
              "proxy path.");
}

}  // namespace

class DeviceChannel::State : public ProcessStamp {
 public:
  State(const RegistrationState& local, std::span<const std::byte> descriptor,
        const DeviceChannelOptions& options)
      : local_(local.region),
        result_(sizeof(std::uint64_t), {MemoryKind::host_pinned, options.gpu}) {
    const GpuScope scope(options.gpu);
    const std::string& forced = local.core->resources.options.transport;
    const bool may_map = forced == "auto" || forced == "shm" || forced == "cuda-ipc";
    std::string not_direct;
    if (options.path == "direct" || (options.path == "auto" && may_map)) {
      try {
        open_direct(local, descriptor, options);
      } catch (const Error& error) {
        if (options.path == "direct") throw;
        not_direct = std::string("; not direct: ") + error.what();
      }
    }
    if (options.path == "mlx5") open_mlx5(local, descriptor, options);
    if (!mapping_) open_proxy(local, descriptor, options);
    if (session_->lease->is_remote_read_only) {
      throw Error(Layer::lifecycle, "the peer's registration is read-only",
                  "A device channel writes. Have the peer register writable memory.");
    }
    reason += not_direct;
    transport = nic_ ? "rdma" : session_->lease->transport;

    handle.local = local_->data;
    handle.local_bytes = local_->size;
    handle.remote_bytes = session_->lease->remote.size;
    handle.remote_alignment = session_->lease->remote_alignment;
    handle.timeout_ns = options.timeout.count();
    handle.result = result_.as<std::uint64_t>().data();
    thread_ = start_thread("gw-proxy", {}, [this, spin = options.spin] { serve(spin); });
  }

  ~State() { stopping_ = true; }

  void end_with(device::Result result) {
    auto running = static_cast<std::uint64_t>(device::Result::ok);
    std::atomic_ref(result_.as<std::uint64_t>().front())
        .compare_exchange_strong(running, static_cast<std::uint64_t>(result));
  }

  /// A kernel may have seen a NIC's failure before the thread has.
  TransferStatus status() const {
    const TransferStatus known = status_;
    if (known != TransferStatus::done || !nic_) return known;
    const TransferStatus seen = nic_->status();
    return status_ != TransferStatus::done ? status_.load() : seen;
  }

  device::Channel handle{};
  std::string path;
  std::string transport;
  std::string reason;

 private:
  /// A session from GPU memory by cuda-ipc is what maps any kind of remote memory for a GPU.
  void open_direct(const RegistrationState& local, std::span<const std::byte> descriptor,
                   const DeviceChannelOptions& options) {
    TransferCore& core = *local.core;
    scratch_ = core.add(Region::allocate(1, MemoryKind::device, options.gpu));
    session_ = core.session(*scratch_, descriptor, "cuda-ipc");
    const auto use = session_->lease->use();
    if (!use) throw stale_descriptor();
    mapping_ = session_->lease->route;
    handle.remote = mapping_->mapped;
    handle.same_gpu = mapping_->is_on_own_gpu;
    path = "direct";
    reason = "the kernel stores into the peer's memory, which is mapped here";
  }

  void open_proxy(const RegistrationState& local, std::span<const std::byte> descriptor,
                  const DeviceChannelOptions& options) {
    TransferCore& core = *local.core;
    session_ = core.session(local, descriptor);
    require_signal_order(*session_->lease);
    scratch_ =
        core.add(Region::allocate(Proxy::kFlights * options.queue_size * device::kInlineBytes,
                                  MemoryKind::host_pinned, options.gpu));
    // Inline data starts in host memory, whatever the local registration is.
    const bool host_to_host =
        session_->lease->transport == "cuda-ipc" && !session_->lease->remote.on_gpu();
    const auto inline_session =
        core.session(*scratch_, descriptor, host_to_host ? "shm" : session_->lease->transport);
    proxy_.emplace(Session(session_), Session(inline_session), scratch_->region->data, options.gpu,
                   options.queue_size);
    proxy_->describe(handle);
    make_counters(options.gpu);
    path = "proxy";
    reason = "a thread carries the kernel's writes by " + session_->lease->transport + ": " +
             session_->lease->reason;
  }

  void open_mlx5(const RegistrationState& local, std::span<const std::byte> descriptor,
                 const DeviceChannelOptions& options) {
    TransferCore& core = *local.core;
    nic_.emplace(core.resources.options, *local_, options.gpu, options.queue_size);
    session_ = core.session(local, descriptor, "rdma");
    require_signal_order(*session_->lease);
    const auto use = session_->lease->use();
    if (!use) throw stale_descriptor();
    reason = "experimental: the kernel drives the send queue of " +
             nic_->connect(*session_->lease, handle);
    mapping_ = session_->lease->route;
    handle.size_bits = std::countr_zero(options.queue_size);
    make_counters(options.gpu);
    path = "mlx5";
  }

  /// Each has a cache line of its own.
  void make_counters(int gpu) {
    counters_ = Buffer(384, {MemoryKind::device, gpu});
    GpuStream stream;
    cuda::clear(counters_.data(), counters_.size(), stream.get());
    stream.synchronize();
    handle.reserved = &counters_.as<std::uint64_t>()[0];
    handle.known_done = &counters_.as<std::uint64_t>()[16];
    handle.nic.rung = &counters_.as<std::uint64_t>()[32];
  }

  /// Drains the proxy's queue, if there is one, and watches the peer.
  void serve(Duration spin) {
    constexpr unsigned kPolls = 4096;
    TimePoint busy_at = Clock::now();
    bool eager = true;
    TransferStatus outcome = TransferStatus::done;
    while (!stopping_ && outcome == TransferStatus::done) {
      bool worked = false;
      for (unsigned i = 0; proxy_ && i < (eager ? kPolls : 1) && !stopping_; ++i) {
        const auto carried = proxy_->drain();
        worked |= carried.has_value();
        outcome = carried.value_or(TransferStatus::done);
        if (outcome != TransferStatus::done) break;
      }
      if (outcome == TransferStatus::done) outcome = session_->lease->status();
      if (outcome == TransferStatus::done && nic_) outcome = nic_->status();
      const TimePoint now = Clock::now();
      if (worked) busy_at = now;
      eager = proxy_ && now - busy_at <= spin;
      if (!eager) std::this_thread::sleep_for(proxy_ ? 20us : 1ms);
      if (eager) std::this_thread::yield();
    }
    status_ = outcome;
    end_with(device::Result::failed);
    if (!nic_) return;
    // Unlike a kernel's stores, a NIC can be stopped, so the peer need not wait for the kernels.
    nic_->stop();
    mapping_.reset();
  }

  std::shared_ptr<const Region> local_;
  Buffer result_;
  Buffer counters_;
  std::unique_ptr<RegistrationState> scratch_;
  std::shared_ptr<SessionState> session_;
  std::shared_ptr<Route>
      mapping_;  ///< Stays mapped even if the session ends, or kernels would fault.
  std::optional<Proxy> proxy_;
  std::optional<Mlx5Queue> nic_;
  std::atomic<TransferStatus> status_{TransferStatus::done};
  std::atomic<bool> stopping_{false};
  std::jthread thread_;
};

DeviceChannel::DeviceChannel(const Registration& local, std::span<const std::byte> descriptor,
                             const DeviceChannelOptions& options) {
  local.state_->require_own_process();
  check(*local.state_->region, options);
  state_ = std::make_unique<State>(*local.state_, descriptor, options);
}

DeviceChannel::DeviceChannel(DeviceChannel&&) noexcept = default;

DeviceChannel& DeviceChannel::operator=(DeviceChannel&& other) noexcept {
  abandon_if_inherited(state_);
  state_ = std::move(other.state_);
  return *this;
}

DeviceChannel::~DeviceChannel() {
  abandon_if_inherited(state_);
}

const device::Channel& DeviceChannel::handle() const noexcept {
  return state_->handle;
}

const std::string& DeviceChannel::path() const noexcept {
  return state_->path;
}

const std::string& DeviceChannel::transport() const noexcept {
  return state_->transport;
}

const std::string& DeviceChannel::reason() const noexcept {
  return state_->reason;
}

TransferStatus DeviceChannel::status() const noexcept {
  return state_->is_inherited() ? TransferStatus::forked : state_->status();
}

void DeviceChannel::cancel() noexcept {
  if (!state_->is_inherited()) state_->end_with(device::Result::cancelled);
}

}  // namespace gpuwire
