#include "plugin/workload_stream.h"

#include <fmt/core.h>

#include "base/thread.h"
#include "run/accounts.h"

namespace gpuwire::detail {
namespace {

constexpr std::string_view kLoopback = R"(
gpuwire:
  cfg:
    version: 1
    stream_type: raw
    loopback: sw
    memory_regions:
    - {name: outgoing, kind: host, num_bufs: 8192, buf_size: 8192}
    - {name: incoming, kind: host, num_bufs: 16384, buf_size: 8192}
    interfaces:
    - name: port
      address: loopback
      rx:
        queues:
        - {name: rx, id: 0, batch_size: 1024, timeout_us: 1000, memory_regions: [incoming]}
      tx:
        queues:
        - {name: tx, id: 0, batch_size: 1024, memory_regions: [outgoing]}
bench_tx: {interface_name: port, payload_size: 982}
)";

/// Loads the config, and puts the plug-in's queues where it can reach them.
Document fit_document(const PluginOptions& options, std::uint64_t queues, std::optional<int> gpu,
                      Report& report) {
  const bool is_given = !options.config.path.empty();
  Document document = is_given ? load_document(options.config.path, options.config.overrides)
                               : parse_document(kLoopback, options.config.overrides);
  for (const std::string& warning : document.warnings) report.warn(warning);
  const auto place = [&](const std::vector<QueueConfig>& used) {
    for (const QueueConfig& queue : used) {
      if (queue.memory_regions.size() <= 1) continue;
      throw Error(Layer::config,
                  fmt::format("a plug-in takes whole packets, and queue {} splits them", queue.id),
                  "Give it one memory region.");
    }
    for (MemoryRegionConfig& region : document.config.memory_regions) {
      const bool is_used = std::any_of(used.begin(), used.end(), [&](const QueueConfig& queue) {
        return std::count(queue.memory_regions.begin(), queue.memory_regions.end(), region.name) !=
               0;
      });
      const bool reaches = gpu ? needs_gpu(region.kind) && region.affinity == *gpu
                               : region.kind != MemoryKind::device;
      if (!is_used || reaches) continue;
      region.kind = gpu ? MemoryKind::host_pinned : MemoryKind::host;
      region.affinity = gpu.value_or(0);
      if (!is_given) continue;
      report.substitute(fmt::format("region '{}': {} memory, which the plug-in can reach",
                                    region.name, gpu ? "pinned" : "host"));
    }
  };
  for (InterfaceConfig& interface : document.config.interfaces) {
    if ((queues & GPUWIRE_RECEIVES) != 0) place(interface.rx.queues);
    if ((queues & GPUWIRE_SENDS) != 0) place(interface.tx.queues);
    for (const ReorderConfig& stage : std::exchange(interface.rx.reorder_configs, {}))
      report.substitute(
          fmt::format("reorder '{}': left out, so its packets stay in bursts", stage.name));
  }
  return document;
}

}  // namespace

WorkloadStream::WorkloadStream(const PluginOptions& options, std::uint64_t queues,
                               std::optional<int> gpu, Report& report)
    : document_(fit_document(options, queues, gpu, report)),
      stream_(document_.config, {.portable = options.portable}) {
  for (const std::string& substitution : stream_.substitutions()) report.substitute(substitution);
  const bool receives = (queues & GPUWIRE_RECEIVES) != 0;
  const bool sends = (queues & GPUWIRE_SENDS) != 0;
  for (const InterfaceConfig& interface : stream_.config().interfaces) {
    for (const QueueConfig& config : interface.rx.queues) {
      RxQueue& queue = stream_.rx(interface.name, config.id);
      if (receives) rx_.emplace_back(queue, gpu);
      if (!receives) discarded_.push_back(&queue);
    }
    for (const QueueConfig& config : interface.tx.queues) {
      std::vector<std::byte> sample;
      for (const BenchTx& section : document_.workload.tx) {
        if (section.interface_name != interface.name || section.queue_id != config.id) continue;
        const Traffic& traffic = traffic_.emplace_back(section, document_.config);
        if (!sends) generators_.emplace_back(traffic, stream_, document_.config);
        sample.resize(traffic.packet_size());
        traffic.write(0, sample.data());
      }
      if (sends)
        tx_.emplace_back(*filled_.emplace_back(&stream_.tx(interface.name, config.id)), gpu,
                         sample);
    }
  }
  if ((receives && rx_.empty()) || (sends && tx_.empty())) {
    throw Error(Layer::config,
                fmt::format("the workload {} needs a {} queue, and the config has none",
                            options.workload, receives && rx_.empty() ? "receive" : "send"),
                "Add one, or leave out --config to use software loopback.");
  }
  views_ = Buffer((rx_.size() + tx_.size()) * sizeof(void*),
                  {gpu ? MemoryKind::host_pinned : MemoryKind::host, gpu.value_or(0)});
  auto* view = reinterpret_cast<const gpuwire_queue**>(views_.data());
  for (const auto* rings : {&rx_, &tx_}) {
    for (const Ring& ring : *rings) *view++ = ring.view();
  }
}

WorkloadStream::~WorkloadStream() {
  drain([] { return true; });
}

void WorkloadStream::describe(gpuwire_settings& settings) const {
  settings.rx = reinterpret_cast<const gpuwire_queue* const*>(views_.data());
  settings.tx = settings.rx + rx_.size();
  settings.rx_count = static_cast<std::uint32_t>(rx_.size());
  settings.tx_count = static_cast<std::uint32_t>(tx_.size());
}

void WorkloadStream::start() {
  for (Ring& ring : rx_) ring.start();
  for (RxQueue* queue : discarded_) {
    discarding_.push_back(start_thread("gw-discard", {}, [queue] {
      while (!queue->ended()) queue->next(1s);
    }));
  }
  for (Ring& ring : tx_) ring.start();
  for (Generator& generator : generators_) {
    generating_.push_back(start_thread("gw-generate", generator.traffic().section().cpu_core,
                                       [&] { diagnostics_.guard([&] { generator.run(); }); }));
  }
}

void WorkloadStream::drain(const std::function<bool()>& gives_up) {
  const auto await = [&](const std::deque<Ring>& rings) {
    for (const Ring& ring : rings) {
      while (!ring.is_drained() && !gives_up()) std::this_thread::sleep_for(200us);
    }
  };
  for (Ring& ring : tx_) ring.close();
  for (Generator& generator : generators_) generator.stop();
  await(tx_);
  generating_.clear();
  for (TxQueue* queue : filled_) {
    while (!queue->flush(1ms) && !gives_up()) {
    }
  }
  stream_.stop();
  await(rx_);
  discarding_.clear();
}

std::vector<std::string> WorkloadStream::finish(double seconds, Report& report) {
  for (const std::string& warning : stream_.warnings()) report.warn(warning);
  std::uint64_t refused = 0;
  bool drained = true;
  for (const auto* rings : {&rx_, &tx_}) {
    for (const Ring& ring : *rings) {
      refused += ring.refused();
      drained &= ring.is_drained();
    }
  }
  if (!drained)
    report.warn("the plug-in did not return every burst, so its counts may be below the engine's");
  if (refused != 0) {
    report.fail(Error(Layer::runtime,
                      fmt::format("{} of the plug-in's packets did not fit their bursts", refused),
                      "Keep `sizes` within max_packet_size, and `filled` within count."));
  }
  if (const auto error = diagnostics_.error() ? diagnostics_.error() : stream_.error())
    report.fail(*error);
  return record_accounts(stream_, seconds, report);
}

}  // namespace gpuwire::detail
