#include <fmt/core.h>

#include <set>

#include "base/thread.h"
#include "bench/accounts.h"
#include "bench/exercise.h"
#include "bench/ingest_trial.h"
#include "bench/interrupt.h"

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

void add_queue(const IngestTrial& trial, bool offloads, std::uint32_t index, std::uint16_t port,
               Config& config, Workload& workload) {
  const auto name = [&](std::string_view what) { return fmt::format("{}{}", what, index); };
  const auto packets_in = [&](std::size_t bytes) {
    return static_cast<std::uint32_t>(std::min<std::size_t>(bytes / trial.size, 16384));
  };
  const std::string address = fmt::format("udp://127.0.0.1:{}", port);
  const int gpu = trial.gpu.value_or(0);
  const std::uint32_t period = kTxBursts * packets_in(kTxBurstBytes);
  config.memory_regions.insert(
      config.memory_regions.end(),
      {{name("sent"), MemoryKind::host, 0, period, trial.size},
       {name("packets"), trial.gpu ? MemoryKind::host_pinned : MemoryKind::host, gpu,
        IngestTrial::kQueueBytes / trial.size, trial.size},
       {name("batches"), trial.gpu ? MemoryKind::device : MemoryKind::host, gpu, kBatches,
        kBatchBytes}});

  InterfaceConfig receiver{.name = name("rx"),
                           .socket_config = SocketConfig{.local_addr = address, .gro = offloads}};
  receiver.rx.flow_isolation = true;
  receiver.rx.queues = {{.memory_regions = {name("packets")},
                         .batch_size = packets_in(kRxBurstBytes),
                         .cpu_core = trial.rx_core(index)}};
  receiver.rx.flows = {{.actions = {{.id = 0}}}};
  receiver.rx.reorder_configs = {{.name = name("samples"),
                                  .flow_ids = {0},
                                  .memory_region = name("batches"),
                                  .payload_byte_offset = kCounterBytes,
                                  .method = {{0, 8 * kCounterBytes}, packets_in(kBatchBytes)},
                                  .offset_base = OffsetBase::udp_payload}};
  InterfaceConfig sender{
      .name = name("tx"),
      .socket_config = SocketConfig{SocketMode::client, "udp://127.0.0.1", address, {}, offloads}};
  sender.tx.queues = {{.memory_regions = {name("sent")},
                       .batch_size = packets_in(kTxBurstBytes),
                       .cpu_core = trial.tx_core(index),
                       .pacing_mbps = trial.pacing_mbps()}};
  // Receivers bind first, so that no sender is given one of their ports.
  config.interfaces.insert(config.interfaces.begin() + index, receiver);
  config.interfaces.push_back(sender);

  BenchTx& section = workload.tx.emplace_back();
  section.interface_name = sender.name;
  section.queue_id = 0;
  section.payload_period = period;
  section.payload_size = static_cast<std::uint16_t>(trial.size);
}

}  // namespace

std::optional<int> IngestTrial::rx_core(std::uint32_t queue) const {
  return core_at(2 * queue + 1, 2 * queues);
}

std::optional<int> IngestTrial::tx_core(std::uint32_t queue) const {
  return core_at(2 * queue, 2 * queues);
}

double IngestTrial::pacing_mbps() const {
  return gbit_per_s * 1000 / queues * (size + kPlainHeaderBytes) / size;
}

IngestOutcome ingest_into_batches(const IngestTrial& trial, bool offloads, Notes& notes) {
  Config config{.stream_type = StreamType::socket};
  Workload workload;
  std::set<std::uint16_t> ports;
  while (ports.size() < trial.queues) ports.insert(free_udp_port());
  for (std::uint32_t index = 0; const std::uint16_t port : ports) {
    add_queue(trial, offloads, index++, port, config, workload);
  }

  Stream stream(config);
  for (const std::string& warning : stream.warnings()) notes.warn(warning);
  const TimePoint start = Clock::now();
  Exercise exercise(stream, config, workload, {.outputs = {}, .verify_share = 0.02});
  sleep_until_interrupted(start + from_seconds(trial.seconds));
  exercise.finish();
  const double seconds = to_seconds(Clock::now() - start);
  if (const auto error = exercise.error()) throw Error(*error);
  const Totals totals = add_up(stream);
  return {totals.tx_packets, totals.placed, seconds};
}

}  // namespace gpuwire::detail
