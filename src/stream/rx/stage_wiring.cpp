#include "stream/rx/stage_wiring.h"

#include <fmt/core.h>

#include "publish/publisher.h"
#include "stream/plan/scatter.h"
#include "stream/rx/chunk_writer.h"

namespace gpuwire::detail {
namespace {

/// How long a stage's packets wait for more, so that one kernel launch serves many.
constexpr Duration kStageLinger = 200us;

}  // namespace

class StageWiring::Builder {
 public:
  Builder(const ReorderConfig& config, std::span<const Feeds> feeds, Plan& plan,
          RegionPlanner& region_planner, Diagnostics& diagnostics)
      : config_(config),
        feeds_(feeds),
        first_(feeds[0].pollers[0]),
        plan_(plan),
        region_planner_(region_planner),
        diagnostics_(diagnostics),
        spec_(make_spec()),
        feeder(std::make_unique<StageFeeder>(spec_, diagnostics)) {}

  std::vector<StageWiring> build() {
    // A name that is taken throws, so this comes before any engine or thread refers to the stage.
    if (is_published(config_)) publish(stage());
    std::vector<StageWiring> wirings(feeds_.size());
    // A CPU stage on its poller's own thread finds the packets in the cache, and frees them at
    // once. But a capture's poller is busy with reading the file.
    is_inline_ = !stage().gpu() && spec_.is_live && spec_.inputs == 1 && feeds_[0].has_own_poller &&
                 !config_.cpu_core && !shares_worker();
    if (config_.reorder_engine != ReorderEngine::hw || !try_direct(wirings[0])) {
      for (std::size_t i = 0; i < feeds_.size(); ++i)
        add_inputs(*feeds_[i].interface, feeds_[i].pollers, wirings[i]);
    }
    // These come last, since the stage keeps only its first inputs in step.
    for (std::size_t i = 0; i < feeds_.size(); ++i) {
      const Feed& feed = feeds_[i].pollers[0];
      wirings[i].feeder_ = feeder.get();
      if (wirings[i].from_others_.chunks != nullptr) continue;
      wirings[i].from_others_ = {.chunks = add_chunks(RegionPlanner::for_strays(spec_), feed),
                                 .queue = feed.queue->id};
    }
    feeder->expect_interfaces(feeds_.size());
    if (is_inline_) {
      feeder->set_poll([poller = first_.poller] { return poller->poll_for_waiting_stage(); });
    } else {
      feeder->start_thread(
          fmt::format("gw-stage{}.{}", feeds_[0].interface - plan_.config.interfaces.data(),
                      first_.queue->id),
          config_.cpu_core || feeds_[0].has_own_poller ? config_.cpu_core : first_.queue->cpu_core);
    }
    return wirings;
  }

 private:
  Stage& stage() const { return feeder->stage(); }

  /// Whether waiting for an output buffer on the queue's worker would hold up another stage there.
  bool shares_worker() const {
    const RxConfig& rx = feeds_[0].interface->rx;
    return spec_.wait_policy == WaitPolicy::while_buffered &&
           std::ranges::any_of(rx.reorder_configs, [&](const ReorderConfig& other) {
             return &other != &config_ && detail::queue_of(rx, other) == first_.queue;
           });
  }

  bool is_spread_at_random() const {
    const EngineKind engine = plan_.engine_of(*feeds_[0].interface);
    return spec_.inputs > 1 && shape_of(config_).spreading.is_random &&
           (engine == EngineKind::udp || engine == EngineKind::af_packet);
  }

  bool is_first_to_scatter() const {
    return feeds_[0].has_own_poller &&
           scattering_stage(feeds_[0].interface->rx, *first_.queue) == &config_;
  }

  StageSpec make_spec() const {
    const RxEngine::Traits& traits = first_.poller->traits();
    StageSpec spec = region_planner_.for_stage(*feeds_[0].interface, config_);
    spec.wait_policy = WaitPolicy::full;
    spec.timeout = std::chrono::microseconds(traits.recorded ? 0 : first_.queue->timeout_us);
    spec.time_source = traits.time_source;
    spec.is_live = !traits.recorded;
    spec.inputs = 0;
    spec.cuda_stream = plan_.cuda_stream;
    spec.packets_on_host = !traits.scatter.batches || config_.reorder_engine != ReorderEngine::hw;
    for (const Feeds& each : feeds_) {
      for (const Feed& feed : each.pollers) {
        ++spec.inputs;
        const Placement packets =
            placement_of(plan_, *each.interface, feed.queue->memory_regions.back());
        if (packets.kind == MemoryKind::device || feed.poller->traits().lending.split != 0)
          spec.packets_on_host = false;
        if (!feed.poller->traits().lossless) spec.wait_policy = WaitPolicy::while_buffered;
        spec.longest_packet = std::max(spec.longest_packet,
                                       longest_packet(plan_.config, *each.interface, *feed.queue));
      }
    }
    if (traits.scatter.batches && is_first_to_scatter()) {
      spec.output.supplied = traits.scatter.batches;
      spec.buffers += traits.scatter.extra_buffers;
    }
    return spec;
  }

  /// Lists what `reorder_engine: hw` comes to, either way.
  bool try_direct(StageWiring& wiring) {
    const InterfaceConfig& interface = *feeds_[0].interface;
    const RxEngine::Traits& traits = first_.poller->traits();
    const std::uint32_t header_bytes = frame_header_bytes(config_);
    const std::string obstacle = find_obstacle(traits, header_bytes);
    plan_.substitute(
        obstacle.empty()
            ? fmt::format("reorder '{}': receiving into the expected slots, for the flex parser of "
                          "a ConnectX-7",
                          config_.name)
            : fmt::format("reorder '{}': reorder_engine sw for hw, since {}", config_.name,
                          obstacle));
    if (!obstacle.empty()) return false;
    DirectSlots& slots = stage().place_directly({header_bytes, traits.scatter.extra_buffers});
    first_.poller->engine().scatter_to(slots);
    wiring.by_poller_[first_.poller] = {
        .ring = add_ring(traits, first_),
        .queue = first_.queue->id,
        .longest = longest_packet(plan_.config, interface, *first_.queue),
        .direct = &slots};
    is_inline_ = true;
    return true;
  }

  std::string find_obstacle(const RxEngine::Traits& traits, std::uint32_t header_bytes) const {
    const InterfaceConfig& interface = *feeds_[0].interface;
    const EngineKind engine = plan_.engine_of(interface);
    if (const char* obstacle = obstacle_to_scatter(interface.rx, config_)) return obstacle;
    if (engine != EngineKind::dpdk && engine != EngineKind::ibverbs)
      return fmt::format("the {} engine cannot scatter", name_of(engine));
    if (plan_.taps) return "the packets are also recorded or tapped";
    if (!is_first_to_scatter()) return "its queue's worker has another stage or queue to serve";
    if (!DirectPlacement::can_match(FlowTable(interface.rx), header_bytes))
      return "a flow takes a tunnel off, or has a flex item among the samples";
    if (traits.scatter.batches && RingInput::suits(stage(), traits)) return {};
    if (engine == EngineKind::dpdk && (!config_.packet_size || interface.rx.queues.size() != 1))
      return "dpdk needs packet_size, and an interface with one receive queue";
    return "the NIC cannot receive into the batches' memory";
  }

  void add_inputs(const InterfaceConfig& interface, std::span<const Feed> feeds,
                  StageWiring& wiring) {
    // A tunnel's inner packet may not lie in the engine's buffer in one piece.
    const bool unwraps =
        std::any_of(config_.flow_ids.begin(), config_.flow_ids.end(), [&](auto id) {
          return find_by(interface.rx.flows, &FlowConfig::id, id)->actions.size() > 1;
        });
    for (const Feed& feed : feeds) {
      const RxEngine::Traits& traits = feed.poller->traits();
      Path& path = wiring.by_poller_[feed.poller] = {
          .queue = feed.queue->id, .longest = longest_packet(plan_.config, interface, *feed.queue)};
      if (!unwraps && RingInput::suits(stage(), traits)) {
        path.ring = add_ring(traits, feed);
        is_inline_ = false;
        continue;
      }
      ChunkPool::Spec chunks =
          region_planner_.for_stage_input(interface, *feed.queue, spec_, is_inline_);
      if (traits.lending.is_supplied) region_planner_.yield_supplied(chunks);
      if (chunks.segments[0].on_device()) stage().expect_packets_on_device();
      path.chunks = add_chunks(chunks, feed);
      if (is_spread_at_random()) feeder->read_by_arrival(*path.chunks);
      wiring.from_others_ = path;
    }
  }

  RingInput* add_ring(const RxEngine::Traits& traits, const Feed& feed) const {
    return &feeder->add_input(std::make_unique<RingInput>(stage(), traits, feed.poller->status()));
  }

  ChunkInput* add_chunks(const ChunkPool::Spec& chunks, const Feed& feed) const {
    return &feeder->add_input(std::make_unique<ChunkInput>(
        std::make_shared<ChunkPool>(chunks, diagnostics_), feed.poller->status()));
  }

  const ReorderConfig& config_;
  const std::span<const Feeds> feeds_;
  const Feed& first_;
  Plan& plan_;
  RegionPlanner& region_planner_;
  Diagnostics& diagnostics_;
  const StageSpec spec_;
  bool is_inline_ = false;

 public:
  std::unique_ptr<StageFeeder> feeder;
};

std::vector<StageWiring> StageWiring::make(const ReorderConfig& config,
                                           std::span<const Feeds> feeds, Plan& plan,
                                           RegionPlanner& region_planner, Diagnostics& diagnostics,
                                           std::unique_ptr<StageFeeder>& made) {
  Builder builder(config, feeds, plan, region_planner, diagnostics);
  std::vector<StageWiring> wirings = builder.build();
  made = std::move(builder.feeder);
  return wirings;
}

std::shared_ptr<PacketWriter> StageWiring::make_writer(RxPoller& poller,
                                                       QueueAccounts& accounts) const {
  const bool is_expected = by_poller_.contains(&poller);
  const Path& path = path_of(poller);
  if (path.ring != nullptr)
    return path.ring->make_writer({&accounts, path.longest, true}, poller.engine(),
                                  feeder_->notifier());
  const Duration timeout = feeder_->stage().spec().timeout;
  const Duration linger = timeout == 0ns ? kStageLinger : std::min(kStageLinger, timeout / 4);
  return std::make_shared<ChunkWriter>(ChunkWriter::Spec{
      .pool = path.chunks->chunks(),
      .accounts = &accounts,
      .linger = poller.traits().recorded ? std::nullopt : std::optional(linger),
      .feeds_stage = true,
      .is_secondary = !is_expected,
      .consumer = feeder_->has_thread() || !is_expected ? &feeder_->notifier() : nullptr,
      .source_gpu = poller.traits().lends_gpu,
      .loans = &poller.loans()});
}

std::unique_ptr<DirectPlacement> StageWiring::make_direct_placement(const RxPoller& poller,
                                                                    const FlowTable& flows) const {
  const Path& path = path_of(poller);
  if (path.direct == nullptr) return nullptr;
  const std::vector<std::uint32_t>& ids = feeder_->stage().spec().config.flow_ids;
  std::vector<bool> routes;
  routes.reserve(flows.rules().size());
  for (const FlowTable::Rule& rule : flows.rules())
    routes.push_back(std::count(ids.begin(), ids.end(), rule.id) != 0);
  return std::make_unique<DirectPlacement>(*path.direct, flows, std::move(routes), path.longest);
}

}  // namespace gpuwire::detail
