#include "stream/assembly.h"

#include <fmt/core.h>

#include "base/thread.h"
#include "config/derived.h"
#include "engines/capture/capture.h"
#include "engines/loopback/loopback.h"
#include "engines/udp/udp_link.h"
#include "stream/region_shares.h"

namespace gpuwire::detail {
namespace {

/// How long a stage's packets wait for company, so that a kernel launch serves many.
constexpr Duration kStageLinger = 200us;
constexpr std::size_t kLeastSocketBuffer = std::size_t{4} << 20;
constexpr std::size_t kMostSocketBuffer = std::size_t{256} << 20;
/// A config for a socket sizes its buffers for payloads, and a capture brings headers too.
constexpr std::size_t kCaptureHeadroom = 128;

Placement placement_of(const MemoryRegionConfig& region, bool live) {
  return {region.kind, region.affinity, "region '" + region.name + "'", std::nullopt, live};
}

/// Whether any packet can reach the bursts of `queue`.
bool has_bursts(const RxConfig& rx, const QueueConfig& queue) {
  return (!rx.flow_isolation && &queue == rx.queues.data()) ||
         std::any_of(rx.flows.begin(), rx.flows.end(), [&](const FlowConfig& flow) {
           return queue_of(flow) == queue.id && stage_of(rx, flow.id) == nullptr;
         });
}

class Assembler {
 public:
  Assembler(Plan& plan, Notes& notes) : plan_(plan), config_(plan.config), notes_(notes) {}

  Assembly build(const std::string& capture) {
    // Engines come first: a wrong file or a busy port should not wait for gigabytes of memory.
    std::unique_ptr<RxEngine> capture_engine = capture.empty() ? nullptr : open_capture(capture);
    for (const InterfaceConfig& interface : config_.interfaces) prepare(interface);
    for (const InterfaceConfig& interface : config_.interfaces) {
      for (const QueueConfig& queue : interface.tx.queues) add_sender(interface, queue);
    }
    for (const InterfaceConfig& interface : config_.interfaces) {
      const std::span<const QueueConfig> queues = interface.rx.queues;
      if (queues.empty()) continue;
      if (engine_of(interface) == EngineKind::capture) {
        add_port(interface, queues, std::exchange(capture_engine, nullptr));
      } else if (engine_of(interface) == EngineKind::loopback) {
        add_port(interface, queues, wires_.at(&interface).make_receiver());
      } else {
        add_udp_ports(interface);
      }
    }
    return std::move(assembly_);
  }

 private:
  std::size_t number_of(const InterfaceConfig& interface) const {
    return &interface - config_.interfaces.data();
  }
  EngineKind engine_of(const InterfaceConfig& interface) const {
    return plan_.engines[number_of(interface)];
  }
  const MemoryRegionConfig& region_of(const QueueConfig& queue) const {
    return *find_region(config_, queue.memory_regions.front());
  }

  void note_substitution(const std::string& text) {
    auto& list = plan_.substitutions;
    if (std::count(list.begin(), list.end(), text) == 0) list.push_back(text);
  }

  void note_staging(const InterfaceConfig& interface, const MemoryRegionConfig& region) {
    if (region.kind != MemoryKind::device) return;
    note_substitution(fmt::format("region '{}': staged through pinned memory by the {} engine",
                                  region.name, name_of(engine_of(interface))));
  }

  void prepare(const InterfaceConfig& interface) {
    const RxConfig& rx = interface.rx;
    std::size_t socket_buffer = kLeastSocketBuffer;
    for (const QueueConfig& queue : rx.queues) {
      const MemoryRegionConfig& region = region_of(queue);
      if (has_bursts(rx, queue)) shares_.declare(region.name);
      socket_buffer = std::max(socket_buffer, region.num_bufs * region.buf_size);
    }
    for (const ReorderConfig& stage : rx.reorder_configs) {
      shares_.declare(region_of(*queue_of(rx, stage)).name);
      shares_.declare(stage.memory_region);
    }
    for (const QueueConfig& queue : interface.tx.queues) shares_.declare(region_of(queue).name);

    if (engine_of(interface) == EngineKind::udp) {
      sockets_[&interface] =
          std::make_shared<UdpLink>(interface, std::min(socket_buffer, kMostSocketBuffer), notes_);
    } else if (engine_of(interface) == EngineKind::loopback) {
      wires_.emplace(&interface, FlowTable(rx).header_bytes());
    }
  }

  ChunkPool::Spec chunk_spec(const InterfaceConfig& interface, const QueueConfig& queue,
                             std::size_t most_chunks) const {
    const MemoryRegionConfig& region = region_of(queue);
    const bool live = engine_of(interface) != EngineKind::capture;
    const std::uint32_t capacity = batch_size_of(queue);
    std::size_t longest = std::min<std::size_t>(region.buf_size, kMaxPacketSize);
    if (interface.socket_config) {
      longest = std::min<std::size_t>(longest,
                                      interface.socket_config->max_payload_size.value_or(longest));
      if (!live) longest += kCaptureHeadroom;
    }
    const std::size_t chunks = shares_.share(region, capacity, 2, 3, notes_);
    return {placement_of(region, live), std::min(chunks, std::max<std::size_t>(most_chunks, 2)),
            capacity, longest};
  }

  /// An interface that only sends is wired to the first that receives.
  LoopbackLink& wire_from(const InterfaceConfig& sender) {
    for (auto& [interface, wire] : wires_) {
      if (sender.rx.queues.empty() && !interface->rx.queues.empty()) return wire;
    }
    return wires_.at(&sender);
  }

  void add_sender(const InterfaceConfig& interface, const QueueConfig& queue) {
    const MemoryRegionConfig& region = region_of(queue);
    std::unique_ptr<TxEngine> engine;
    if (engine_of(interface) == EngineKind::udp) {
      engine = make_udp_sender(sockets_.at(&interface));
      note_staging(interface, region);
    } else {
      const MacAddress mac{2, 0, 0, 0, 0, static_cast<std::uint8_t>(number_of(interface) + 1)};
      const bool on_device = region.kind == MemoryKind::device;
      engine = wire_from(interface).add_sender(
          mac, on_device ? std::optional(region.affinity) : std::nullopt);
    }
    auto chunks =
        std::make_shared<ChunkPool>(chunk_spec(interface, queue, config_.tx_meta_buffers), notes_);
    auto sender = std::make_unique<Sender>(queue, std::move(chunks), std::move(engine), notes_);
    assembly_.tx_workers.push_back({fmt::format("gw-tx{}.{}", number_of(interface), queue.id),
                                    queue.cpu_core, [&run = *sender] { run.run(); }});
    assembly_.senders[{interface.name, queue.id}] = std::move(sender);
  }

  void add_udp_ports(const InterfaceConfig& interface) {
    const std::shared_ptr<UdpLink>& link = sockets_.at(&interface);
    const std::span<const QueueConfig> queues = interface.rx.queues;
    for (std::size_t i = 0; i < link->socket_count(); ++i) {
      // Spinning pays only on a core that nothing else needs.
      const bool spin =
          core_is_allowed(queues[i].cpu_core.value_or(-1)) && allowed_cores().size() > 4;
      add_port(interface, link->socket_count() == 1 ? queues : queues.subspan(i, 1),
               make_udp_receiver(link, i, spin));
    }
  }

  void add_port(const InterfaceConfig& interface, std::span<const QueueConfig> queues,
                std::unique_ptr<RxEngine> engine) {
    const RxConfig& rx = interface.rx;
    const RxEngine::Traits traits = engine->traits();
    Port::Spec port{interface.name, std::move(engine), FlowTable(rx), {}, {}, {}};
    port.routes.resize(rx.flows.size() + 1);
    for (const QueueConfig& queue : queues) add_receiver(interface, queue, traits, port);

    Port& added = *assembly_.ports.emplace_back(std::make_unique<Port>(std::move(port), notes_));
    for (const QueueConfig& queue : queues) {
      Receiver& receiver = *assembly_.receivers.at({interface.name, queue.id});
      std::function<void()> body = [&added] { added.run(); };
      if (&queue != queues.data()) body = [&receiver, &notes = notes_] { receiver.run(notes); };
      assembly_.rx_workers.push_back(
          {fmt::format("gw-rx{}.{}", number_of(interface), queue.id), queue.cpu_core, body});
    }
  }

  void add_receiver(const InterfaceConfig& interface, const QueueConfig& queue,
                    const RxEngine::Traits& traits, Port::Spec& port) {
    const RxConfig& rx = interface.rx;
    Receiver& receiver =
        *(assembly_.receivers[{interface.name, queue.id}] = std::make_unique<Receiver>());
    const bool is_home = port.receivers.empty();
    port.receivers.push_back(&receiver);
    if (!traits.lends_gpu) note_staging(interface, region_of(queue));
    const Duration timeout = std::chrono::microseconds(traits.can_pause ? 0 : queue.timeout_us);

    // Lays a lane, and routes to it this queue's flows that feed `stage`, which may be null.
    const auto add_lane = [&](const ChunkPool::Spec& chunks, std::optional<Duration> linger,
                              const ReorderConfig* stage) -> Lane& {
      Lane& lane = *port.lanes.emplace_back(std::make_unique<Lane>(
          Lane::Spec{std::make_shared<ChunkPool>(chunks, notes_), &receiver.accounts(), linger,
                     stage != nullptr, is_home || stage == nullptr ? nullptr : &receiver.doorbell(),
                     traits.lends_gpu}));
      for (std::size_t i = 0; i < rx.flows.size(); ++i) {
        if (queue_of(rx.flows[i]) == queue.id && stage_of(rx, rx.flows[i].id) == stage) {
          port.routes[i] = {&lane, rx.flows[i].id};
        }
      }
      return lane;
    };

    for (const ReorderConfig& stage : rx.reorder_configs) {
      if (queue_of(rx, stage) != &queue) continue;
      // A CPU stage on the port's own thread frees each chunk at once; few stay in the cache.
      const bool prompt = is_home && stage.reorder_type == ReorderType::cpu;
      ChunkPool::Spec chunks = chunk_spec(interface, queue, prompt ? 2 : config_.rx_meta_buffers);
      StageSpec spec = stage_spec(stage, chunks.placement, !traits.can_pause);
      spec.timeout = timeout;
      std::optional<Duration> linger;
      if (!traits.can_pause)
        linger = timeout == 0ns ? kStageLinger : std::min(kStageLinger, timeout / 4);
      const Lane& lane = add_lane(chunks, linger, &stage);
      receiver.add_stage(std::make_unique<StageFeeder>(spec, lane.spec().pool, notes_));
    }
    if (!has_bursts(rx, queue)) return;
    Lane& lane = add_lane(chunk_spec(interface, queue, config_.rx_meta_buffers),
                          timeout == 0ns ? std::nullopt : std::optional(timeout), nullptr);
    receiver.set_bursts(lane.spec().pool);
    if (!rx.flow_isolation && &queue == rx.queues.data()) port.routes.back().lane = &lane;
  }

  /// Also makes `packets` readable by the stage's GPU.
  StageSpec stage_spec(const ReorderConfig& stage, Placement& packets, bool live) {
    const MemoryRegionConfig& region = *find_region(config_, stage.memory_region);
    StageSpec spec{
        .config = stage,
        .output = placement_of(region, live),
        .buffers = shares_.share(region, 1, stage.open_batches + 1, stage.open_batches + 2, notes_),
        .buffer_bytes = region.buf_size,
        .cycle_buffers = region.num_bufs,
        .packets_on_device = packets.kind == MemoryKind::device,
        .patience = live ? Patience::brief : Patience::full};
    if (stage.reorder_type != ReorderType::gpu) return spec;
    const int gpu = spec.output.gpu().value_or(packets.gpu().value_or(0));
    for (Placement* placement : {&packets, &spec.output}) {
      if (placement->gpu()) continue;
      placement->pin_for = gpu;
      note_substitution(fmt::format("{}: pinned, so that GPU {} can use it", placement->name, gpu));
    }
    return spec;
  }

  Plan& plan_;
  const Config& config_;
  Notes& notes_;
  RegionShares shares_;
  std::map<const InterfaceConfig*, std::shared_ptr<UdpLink>> sockets_;
  std::map<const InterfaceConfig*, LoopbackLink> wires_;
  Assembly assembly_;
};

}  // namespace

Assembly assemble(Plan& plan, const std::string& capture, Notes& notes) {
  return Assembler(plan, notes).build(capture);
}

}  // namespace gpuwire::detail
