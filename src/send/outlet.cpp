#include "send/outlet.h"

#include <fmt/core.h>

#include "net/socket_address.h"
#include "record/old_files.h"

namespace gpuwire::detail {
namespace {

/// A GPU's bursts are long, since each costs a launch and a copy. The CPU's stay in its cache.
constexpr std::size_t kGpuBurstBytes = 8 << 20;
constexpr std::size_t kCpuBurstBytes = 256 << 10;
constexpr std::size_t kMostQueueBytes = 256 << 20;
constexpr double kLongestBurstSeconds = 0.02;

void set_ip_options(Stream& stream, const InterfaceConfig& interface, const Endpoint& address,
                    const SendConfig& send) {
  if (!interface.socket_config || address.scheme == "roce") return;
  const SocketAddress to = SocketAddress::resolve(address, AF_UNSPEC);
  const auto set = [&](int for_ipv4, int for_ipv6, int value) {
    const bool is_ipv4 = to.family() == AF_INET;
    stream.set_socket_option(interface.name, is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
                             is_ipv4 ? for_ipv4 : for_ipv6, value);
  };
  if (send.dscp != 0) set(IP_TOS, IPV6_TCLASS, send.dscp << 2);
  if (send.ttl && to.is_multicast()) set(IP_MULTICAST_TTL, IPV6_MULTICAST_HOPS, *send.ttl);
  if (send.ttl && !to.is_multicast()) set(IP_TTL, IPV6_UNICAST_HOPS, *send.ttl);
}

}  // namespace

Outlet::Outlet(const SendRoute& route, const SendConfig& send, const SenderOptions& options,
               const Sizes& sizes, const ArraySource& source, Diagnostics& diagnostics,
               std::function<void()> on_wait)
    : source_(source), diagnostics_(diagnostics), on_wait_(std::move(on_wait)) {
  if (!options.capture.empty()) {
    if (const std::string kept = keep_old_file(options.capture); !kept.empty())
      diagnostics.warn(fmt::format("the file that was at {} is now {}", options.capture, kept));
    capture_.emplace(file_.emplace(options.capture, WriteMethod::buffered, diagnostics));
    return;
  }
  if (options.through) {
    queues_ = {*options.through};
    before_ = counters();
  } else {
    open_stream(route, send, options, sizes);
  }
  const StreamQueue& first = queues_.front();
  const Config& running = first.stream->config();
  const InterfaceConfig& interface =
      *find_by(running.interfaces, &InterfaceConfig::name, first.interface);
  longest_packet_ = detail::longest_packet(
      running, interface, *find_by(interface.tx.queues, &QueueConfig::id, first.queue));
  if (sizes.packets_per_second != 0 && !interface.tx.accurate_send) {
    throw Error(Layer::config, fmt::format("interface '{}' cannot pace a sender", interface.name),
                "Set its tx.accurate_send, or give the sender a rate of 0.");
  }
}

void Outlet::open_stream(const SendRoute& route, const SendConfig& send,
                         const SenderOptions& options, const Sizes& sizes) {
  Config config = route.config;
  const std::size_t queues = config.interfaces.size();
  const std::size_t burst_bytes =
      std::max(source_.gpu ? kGpuBurstBytes / queues : 0, kCpuBurstBytes);
  auto capacity =
      static_cast<double>(std::min<std::size_t>(burst_bytes / sizes.packet_bytes, 8192));
  if (sizes.packets_per_second != 0)
    capacity = std::min(
        capacity, sizes.packets_per_second / static_cast<double>(queues) * kLongestBurstSeconds);
  const auto in_burst = static_cast<std::uint32_t>(std::max(capacity, 1.0));
  // A paced queue holds two batches, so that the caller computes while the last one leaves.
  const std::size_t queued = sizes.packets_per_second == 0
                                 ? 0
                                 : std::min<std::size_t>(2 * sizes.packets_per_batch,
                                                         kMostQueueBytes / sizes.packet_bytes) /
                                       queues;
  config.tx_meta_buffers = std::min<std::size_t>(8 + queued / in_burst, 4096);
  const MemoryKind kind = !source_.gpu               ? MemoryKind::host
                          : route.reaches_gpu_memory ? MemoryKind::device
                                                     : MemoryKind::host_pinned;
  for (int number = 0; InterfaceConfig & interface : config.interfaces) {
    config.memory_regions.push_back(
        {fmt::format("packets to send {}", number), kind, source_.gpu.value_or(0),
         std::size_t{config.tx_meta_buffers} * in_burst, sizes.packet_bytes});
    interface.tx = {.accurate_send = sizes.packets_per_second != 0,
                    .queues = {{.memory_regions = {config.memory_regions.back().name},
                                .batch_size = in_burst}}};
    if (send.cpu_core) interface.tx.queues[0].cpu_core = *send.cpu_core + number;
    ++number;
  }
  Stream& stream = own_stream_.emplace(
      config, StreamOptions{.portable = options.portable, .on_warning = options.on_warning});
  for (const std::string& substitution : stream.substitutions()) diagnostics_.warn(substitution);
  for (std::size_t i = 0; i < queues; ++i) {
    queues_.push_back({&stream, config.interfaces[i].name});
    set_ip_options(stream, config.interfaces[i], route.destinations[i].address, send);
  }
}

std::span<const std::unique_ptr<PacketSink>> Outlet::sinks() {
  std::vector<std::unique_ptr<PacketSink>>& sinks = sinks_[source_.gpu];
  if (capture_ && sinks.empty()) sinks.push_back(make_capture_sink(source_, *capture_, on_wait_));
  while (sinks.size() < queues_.size())
    sinks.push_back(
        (source_.gpu ? make_gpu_sink : make_cpu_sink)(source_, queues_[sinks.size()], on_wait_));
  return sinks;
}

std::uint64_t Outlet::clipped(bool waits) {
  std::uint64_t sum = 0;
  for (const auto& [gpu, sinks] : sinks_) {
    for (const auto& sink : sinks) sum += sink->clipped(waits);
  }
  return sum;
}

TxCounters Outlet::counters() const {
  if (file_) return {file_->records(), file_->bytes()};
  TxCounters sum{-before_.packets, -before_.bytes, 0, -before_.unsent};
  for (const auto& [stream, interface, queue] : queues_) {
    const TxCounters own = stream->tx(interface, queue).counters();
    sum = {sum.packets + own.packets, sum.bytes + own.bytes, 0, sum.unsent + own.unsent};
  }
  return sum;
}

void Outlet::check() const {
  if (const auto error = file_ ? diagnostics_.error() : queues_.front().stream->error())
    throw Error(*error);
}

bool Outlet::try_to_flush() {
  on_wait_();
  return std::ranges::all_of(queues_, [](const StreamQueue& each) {
    return each.stream->tx(each.interface, each.queue).flush(20ms);
  });
}

void Outlet::flush() {
  if (file_) file_->flush();
  while (!try_to_flush()) check();
  check();
}

void Outlet::close(std::int64_t last_time_ns) {
  // Stream::stop() would take a pause in the stream for a stall.
  while (!try_to_flush() && (!own_stream_ || ns_since_1970() < last_time_ns)) check();
  if (own_stream_) own_stream_->stop();
  if (file_) file_->close();
  check();
}

void Outlet::cancel() noexcept {
  if (own_stream_) own_stream_->stop(0ns);
  if (file_) diagnostics_.guard([&] { file_->close(); });
}

}  // namespace gpuwire::detail
