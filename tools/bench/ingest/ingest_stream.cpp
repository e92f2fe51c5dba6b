#include <fmt/core.h>

#include <set>

#include "base/thread.h"
#include "bench/common/loopback_socket.h"
#include "bench/ingest/ingest_trial.h"
#include "measure/interrupt.h"
#include "run/accounts.h"
#include "run/stream_driver.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kCounterBytes = 8;
constexpr std::size_t kRxBurstBytes = std::size_t{2} << 20;
// Like the plain loop's, the sender's payloads are written once and stay in its cache.
constexpr std::size_t kTxBurstBytes = 384000;
constexpr std::uint32_t kTxBursts = 4;
constexpr std::size_t kBatchBytes = std::size_t{8} << 20;
constexpr std::size_t kBatches = 16;

/// Neighbouring numbers are often threads of one core, so they are spread out where possible.
std::optional<int> core_at(std::uint32_t index, std::uint32_t wanted) {
  const std::vector<int> cores = allowed_cores();
  if (cores.size() < wanted + 2) return std::nullopt;  // Generators and consumers need cores too.
  return cores[index * (cores.size() / wanted)];
}

/// The config and generators of a trial.
class TrialSetup {
 public:
  TrialSetup(const IngestTrial& trial, bool offloads)
      : trial_(trial), offloads_(offloads), shares_port_(trial.flows() == trial.tx_queues) {
    std::set<std::uint16_t> ports;
    while (ports.size() < trial.queues + trial.tx_queues) ports.insert(free_udp_port());
    ports_.assign(ports.begin(), ports.end());
    for (std::uint32_t queue = 0; queue < trial.queues; ++queue) add_receiver(queue);
    for (std::uint32_t flow = 0; flow < trial.flows(); ++flow) add_flow(flow);
    for (std::uint32_t queue = 0; queue < trial.tx_queues; ++queue) add_sender(queue);
  }

  Config config{.stream_type = StreamType::socket};
  Workload workload;

 private:
  static std::string name(std::string_view what, std::uint32_t index) {
    return fmt::format("{}{}", what, index);
  }
  static std::string address(std::uint16_t port) { return fmt::format("udp://127.0.0.1:{}", port); }
  std::uint32_t packets_in(std::size_t bytes) const {
    return static_cast<std::uint32_t>(std::min<std::size_t>(bytes / trial_.size, 16384));
  }
  std::uint32_t interface_of(std::uint32_t queue) const { return shares_port_ ? 0 : queue; }
  std::uint16_t sender_port(std::uint32_t queue) const { return ports_[trial_.queues + queue]; }

  void add_receiver(std::uint32_t queue) {
    config.memory_regions.push_back(
        {name("packets", queue), trial_.gpu ? MemoryKind::host_pinned : MemoryKind::host,
         trial_.gpu.value_or(0), IngestTrial::kQueueBytes / trial_.size, trial_.size});
    if (interface_of(queue) == queue) {
      config.interfaces.push_back(
          {.name = name("rx", queue),
           .socket_config = SocketConfig{.local_addr = address(ports_[queue]), .gro = offloads_},
           .rx = {.flow_isolation = true}});
    }
    config.interfaces.back().rx.queues.push_back({.id = static_cast<int>(queue),
                                                  .memory_regions = {name("packets", queue)},
                                                  .batch_size = packets_in(kRxBurstBytes),
                                                  .cpu_core = trial_.rx_core(queue)});
  }

  void add_flow(std::uint32_t flow) {
    const std::uint32_t from = flow % trial_.tx_queues;
    const std::uint32_t to = flow % trial_.queues;
    config.memory_regions.push_back({name("batches", flow),
                                     trial_.gpu ? MemoryKind::device : MemoryKind::host,
                                     trial_.gpu.value_or(0), kBatches, kBatchBytes});
    RxConfig& rx = config.interfaces[interface_of(to)].rx;
    rx.flows.push_back({.id = flow,
                        .match = {.udp_src = PortRange{sender_port(from)}},
                        .actions = {{.id = static_cast<int>(to)}}});
    rx.reorder_configs.push_back({.name = name("samples", flow),
                                  .flow_ids = {flow},
                                  .memory_region = name("batches", flow),
                                  .payload_byte_offset = kCounterBytes,
                                  .method = {{0, 8 * kCounterBytes}, packets_in(kBatchBytes)},
                                  .offset_base = OffsetBase::udp_payload});
    workload.tx.push_back({.interface_name = name("tx", from),
                           .queue_id = 0,
                           .payload_size = static_cast<std::uint16_t>(trial_.size),
                           .payload_period = packets_in(kTxBurstBytes),
                           .remote_port = ports_[interface_of(to)]});
  }

  void add_sender(std::uint32_t queue) {
    const std::uint32_t bursts = kTxBursts * trial_.flows() / trial_.tx_queues;
    config.memory_regions.push_back({name("sent", queue), MemoryKind::host, 0,
                                     bursts * packets_in(kTxBurstBytes), trial_.size});
    InterfaceConfig& sender = config.interfaces.emplace_back();
    sender.name = name("tx", queue);
    sender.socket_config = {.mode = SocketMode::client,
                            .local_addr = address(sender_port(queue)),
                            .remote_addr = address(ports_[0]),
                            .gso = offloads_};
    sender.tx.queues = {{.memory_regions = {name("sent", queue)},
                         .batch_size = packets_in(kTxBurstBytes),
                         .cpu_core = trial_.tx_core(queue),
                         .pacing_mbps = trial_.pacing_mbps()}};
  }

  const IngestTrial& trial_;
  bool offloads_;
  /// Where each sender has one flow, the kernel can steer them from one port by where they are
  /// from.
  bool shares_port_;
  std::vector<std::uint16_t> ports_;  ///< The receivers', then the senders'.
};

}  // namespace

// Senders and receivers alternate for as long as there are both.
std::optional<int> IngestTrial::rx_core(std::uint32_t queue) const {
  return core_at(queue + std::min(queue + 1, tx_queues), queues + tx_queues);
}

std::optional<int> IngestTrial::tx_core(std::uint32_t queue) const {
  return core_at(queue + std::min(queue, queues), queues + tx_queues);
}

double IngestTrial::pacing_mbps() const {
  return gbit_per_s * 1000 / tx_queues * (size + kPlainHeaderBytes) / size;
}

IngestOutcome ingest_into_batches(const IngestTrial& trial, bool offloads,
                                  Diagnostics& diagnostics) {
  const TrialSetup setup(trial, offloads);
  Stream stream(setup.config);
  for (const std::string& warning : stream.warnings()) diagnostics.warn(warning);
  for (const std::string& substitution : stream.substitutions()) diagnostics.warn(substitution);
  const TimePoint start = Clock::now();
  StreamDriver driver(stream, setup.config, setup.workload, {.outputs = {}, .verify_share = 0.02});
  sleep_until_interrupted(start + from_seconds(trial.seconds));
  driver.finish();
  const double seconds = to_seconds(Clock::now() - start);
  if (const auto error = driver.error()) throw Error(*error);
  const Totals totals = add_up(stream);
  return {totals.tx_packets, totals.placed, seconds};
}

}  // namespace gpuwire::detail
