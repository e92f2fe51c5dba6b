#include "stream/rx/receive_side.h"

#include <fmt/core.h>

#include "base/thread.h"
#include "config/names.h"

namespace gpuwire::detail {
namespace {

/// A poller must not hold a chunk for long if it seldom has packets for that queue.
constexpr Duration kSecondaryLinger = 1ms;
constexpr Duration kTapLinger = 20ms;

}  // namespace

ReceiveSide::ReceiveSide(std::size_t number, NetworkLink& link, bool taps, Diagnostics& diagnostics)
    : number_(number), link_(link), taps_(taps), diagnostics_(diagnostics) {
  group_.add_receiver(tap_);
}

const QueueConfig* ReceiveSide::Change::queue_of_source(std::size_t source) const {
  for (const auto& [id, queue] : queues) {
    if (queue.source == source) return find_by(interface.rx.queues, &QueueConfig::id, id);
  }
  return nullptr;
}

void ReceiveSide::open_queues(Plan& plan, RegionPlanner& region_planner) {
  const InterfaceConfig& interface = plan.config.interfaces[number_];
  const RxConfig& rx = interface.rx;
  Change& change = change_.emplace(
      Change{plan, region_planner, interface, std::make_shared<FlowTable>(rx), queues_});
  std::erase_if(change.queues, [&](auto& entry) {
    return find_by(rx.queues, &QueueConfig::id, entry.first) == nullptr;
  });

  // Sources come first: a missing privilege should not wait for gigabytes of memory.
  for (const QueueConfig& config : rx.queues) {
    if (change.queues.contains(config.id)) continue;
    const std::optional<std::size_t> source = find_source(change, config);
    change.queues[config.id] = {&receiver_for(config.id), nullptr, source, config.memory_regions};
  }
  if (taps_ && !tap_chunks_ && !sources_.empty())
    tap_chunks_ = std::make_shared<ChunkPool>(region_planner.for_tap(interface), diagnostics_);
  for (const QueueConfig& config : rx.queues) {
    if (!sources_[0].poller->traits().lends_gpu) region_planner.note_staging(interface, config);
    if (has_bursts(rx, config)) open_bursts(change, config);
  }
}

/// Bursts refer to the engines' buffers, and have no memory of their own, if that leaves room for
/// all of them. Any poller may get one of the queue's packets.
void ReceiveSide::open_bursts(Change& change, const QueueConfig& config) {
  Queue& queue = change.queues.at(config.id);
  if (queue.bursts && queue.bursts->has_memory()) return;
  ChunkPool::Spec spec = queue.bursts ? queue.bursts->spec()
                                      : change.region_planner.for_bursts(change.interface, config);
  const Lending& own = sources_[queue.source.value_or(0)].poller->traits().lending;
  spec.is_in_place = !unwraps(change.interface.rx, config) &&
                     (own.most >= spec.chunks * spec.capacity || own.is_supplied) &&
                     std::all_of(change.queues.begin(), change.queues.end(),
                                 [](auto& entry) { return entry.second.source.has_value(); }) &&
                     std::all_of(sources_.begin(), sources_.end(), [&](const Source& source) {
                       return source.poller->loans().can_hold(spec);
                     });
  if (queue.bursts) {
    if (!spec.is_in_place) queue.bursts->allocate_memory(diagnostics_);
    return;
  }
  if (!spec.is_in_place && own.is_supplied) change.region_planner.yield_supplied(spec);
  queue.bursts = std::make_shared<ChunkPool>(spec, diagnostics_);
}

StageWiring::Feeds ReceiveSide::feeds_of(const ReorderConfig& stage) const {
  const std::vector<const QueueConfig*> queues = queues_of(change_->interface.rx, stage);
  StageWiring::Feeds feeds{
      &change_->interface, {}, change_->queues.at(queues[0]->id).source.has_value()};
  for (const QueueConfig* queue : queues) {
    RxPoller* const poller =
        sources_[change_->queues.at(queue->id).source.value_or(0)].poller.get();
    if (find_by(feeds.pollers, &StageWiring::Feed::poller, poller) == nullptr)
      feeds.pollers.push_back({poller, queue});
  }
  return feeds;
}

void ReceiveSide::add_stages(std::span<ReceiveSide* const> sides) {
  for (const ReorderConfig& config : change_->interface.rx.reorder_configs) {
    if (stages_.contains(config.name) || is_copy_in(change_->interface, config)) continue;
    std::vector<ReceiveSide*> feeding{this};
    std::copy_if(sides.begin(), sides.end(), std::back_inserter(feeding),
                 [&](ReceiveSide* side) { return is_copy_in(side->change_->interface, config); });
    std::vector<StageWiring::Feeds> feeds;
    feeds.reserve(feeding.size());
    for (const ReceiveSide* side : feeding) feeds.push_back(side->feeds_of(config));
    std::unique_ptr<StageFeeder> feeder;
    const std::vector<StageWiring> wirings = StageWiring::make(
        config, feeds, change_->plan, change_->region_planner, diagnostics_, feeder);
    for (std::size_t i = 0; i < feeding.size(); ++i) {
      feeding[i]->stages_[config.name] = wirings[i];
      feeding[i]->group_.add_stage(*feeder);
    }
    change_->queues.at(feeds[0].pollers[0].queue->id).receiver->add_stage(std::move(feeder));
  }
}

void ReceiveSide::start() {
  Change change = std::move(*change_);
  change_.reset();
  Plan& plan = change.plan;
  const InterfaceConfig& interface = change.interface;
  const RxConfig& rx = interface.rx;
  std::vector<Writers> writers(sources_.size());
  std::vector<RxPoller::Routing> routings;
  routings.reserve(sources_.size());
  for (std::size_t i = 0; i < sources_.size(); ++i)
    routings.push_back(route(change, i, writers[i]));
  if (rx.hardware_timestamps && !sources_.empty() && time_source() != TimeSource::nic &&
      time_source() != TimeSource::capture) {
    plan.substitute(
        fmt::format("interface '{}': timestamps by the {} for hardware_timestamps, which need a "
                    "NIC that has them and CAP_NET_ADMIN",
                    interface.name, name_of(time_source())));
  }

  for (std::size_t i = 0; i < sources_.size(); ++i) {
    sources_[i].poller->reroute(std::move(routings[i]));
    sources_[i].writers = std::move(writers[i]);
  }
  NetworkLink::Steering steering;
  for (const auto& [id, queue] : change.queues) steering.source_of[id] = queue.source.value_or(0);
  if (!rx.queues.empty()) steering.unmatched = steering.source_of[rx.queues[0].id];
  steering.takes_unmatched = !rx.queues.empty() && !rx.flow_isolation;
  link_.steer(*change.table, steering);
  for (const auto& [id, queue] : std::exchange(queues_, change.queues)) {
    if (queues_.contains(id)) continue;
    queue.receiver->end_input();
    removed_[id] = queue.regions;
  }
  forget_removed(plan.config);
  start_workers(change);
}

Receiver& ReceiveSide::receiver_for(int queue) {
  std::unique_ptr<Receiver>& receiver = receivers_[queue];
  if (!receiver) group_.add_receiver(*(receiver = std::make_unique<Receiver>()));
  return *receiver;
}

/// A source whose queue has been removed is used again, so the kernel's group only ever grows.
std::optional<std::size_t> ReceiveSide::find_source(const Change& change,
                                                    const QueueConfig& queue) {
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    if (change.queue_of_source(i) == nullptr) return i;
  }
  if (!sources_.empty() && !link_.can_steer(*change.table)) return std::nullopt;
  auto engine = link_.add_source(
      source_for(change.plan, change.interface,
                 sources_.empty() ? std::span(change.interface.rx.queues) : std::span(&queue, 1)));
  if (!engine) return std::nullopt;
  sources_.push_back(
      {std::make_unique<RxPoller>(change.interface.name, std::move(engine), group_, diagnostics_),
       {}});
  return sources_.size() - 1;
}

Duration ReceiveSide::timeout_of(const QueueConfig& queue) const {
  return std::chrono::microseconds(sources_[0].poller->traits().recorded ? 0 : queue.timeout_us);
}

ChunkWriter::Spec ReceiveSide::burst_writer_spec(std::size_t source, const QueueConfig& config,
                                                 const Queue& queue) const {
  RxPoller& poller = *sources_[source].poller;
  ChunkWriter::Spec spec{.pool = queue.bursts,
                         .accounts = &queue.receiver->accounts(),
                         .is_secondary = queue.source.value_or(0) != source,
                         .source_gpu = poller.traits().lends_gpu,
                         .loans = &poller.loans()};
  if (poller.traits().recorded) return spec;
  if (timeout_of(config) != 0ns || config.poll_mode == PollMode::direct)
    spec.linger = timeout_of(config);
  if (spec.is_secondary)
    spec.linger = std::min(spec.linger.value_or(kSecondaryLinger), kSecondaryLinger);
  return spec;
}

RxPoller::Routing ReceiveSide::route(const Change& change, std::size_t source, Writers& writers) {
  const RxConfig& rx = change.interface.rx;
  RxPoller::Routing routing{.table = change.table};
  const auto keep_or_make = [&](const void* target, const auto& make) {
    const auto old = sources_[source].writers.find(target);
    writers[target] = old != sources_[source].writers.end() ? old->second : make();
    return routing.writers.emplace_back(writers[target]).get();
  };
  const auto chunk_writer = [&](const ChunkWriter::Spec& spec) {
    // A pool that has been given memory needs a new writer.
    const void* const target =
        spec.pool->has_memory() ? static_cast<void*>(spec.pool->memory().data()) : spec.pool.get();
    return keep_or_make(target, [&] { return std::make_shared<ChunkWriter>(spec); });
  };

  std::map<std::string, PacketWriter*> writer_of_stage;
  std::map<int, PacketWriter*> writer_of_queue;
  std::size_t expected = 0;
  RxPoller& poller = *sources_[source].poller;
  for (const auto& entry : stages_) {
    const StageWiring& stage = entry.second;
    writer_of_stage[entry.first] = keep_or_make(&stage, [&] {
      return stage.make_writer(poller,
                               change.queues.at(stage.queue_of(poller)).receiver->accounts());
    });
    if (!routing.direct) routing.direct = stage.make_direct_placement(poller, *change.table);
  }
  for (const QueueConfig& config : rx.queues) {
    const Queue& queue = change.queues.at(config.id);
    if (queue.bursts)
      writer_of_queue[config.id] = chunk_writer(burst_writer_spec(source, config, queue));
    if (queue.source == source) routing.own_queue = queue.receiver;
  }
  for (const auto& writer : routing.writers) {
    const std::size_t longest = writer->role().longest;
    routing.longest = routing.longest == 0 ? longest : std::min(routing.longest, longest);
    if (!writer->role().is_secondary && expected++ == 0) routing.receive_space = writer.get();
  }
  routing.has_one_writer = expected == 1;

  for (const FlowTable::Rule& rule : change.table->rules()) {
    const ReorderConfig* stage = stage_of(rx, rule.id);
    std::vector<PacketWriter*>& route = routing.routes.emplace_back();
    if (stage != nullptr) {
      route = {writer_of_stage.at(stage->name)};
    } else {
      for (const int queue : rule.queues) route.push_back(writer_of_queue.at(queue));
    }
  }
  // Any receiver will do for the accounts of a poller whose first queue could not be added.
  if (!sources_[source].poller->is_routed() && rx.queues.empty())
    routing.unmatched_accounts = &receivers_.begin()->second->accounts();
  if (!rx.queues.empty())
    routing.unmatched_accounts = &change.queues.at(rx.queues[0].id).receiver->accounts();
  if (!rx.queues.empty() && !rx.flow_isolation)
    routing.unmatched = writer_of_queue.at(rx.queues[0].id);
  if (routing.own_queue != nullptr) routing.lost = &routing.own_queue->accounts();
  if (tap_chunks_) {
    const RxEngine::Traits& traits = sources_[source].poller->traits();
    routing.tap = chunk_writer({.pool = tap_chunks_,
                                .accounts = &tap_.accounts(),
                                .linger = kTapLinger,
                                .source_gpu = traits.lends_gpu});
  }
  return routing;
}

/// The application drives a direct queue's poller, unless other queues depend on that poller too.
bool ReceiveSide::is_polled(const Change& change, std::size_t source) const {
  const QueueConfig* own_queue = change.queue_of_source(source);
  if (own_queue == nullptr || own_queue->poll_mode != PollMode::direct ||
      sources_[0].poller->traits().recorded)
    return false;
  return source != 0 || change.queues.size() == 1 ||
         (link_.can_steer(*change.table) &&
          std::all_of(change.queues.begin(), change.queues.end(),
                      [](auto& entry) { return entry.second.source.has_value(); }));
}

void ReceiveSide::start_workers(Change& change) {
  const auto worker_of = [&](const QueueConfig* queue) {
    return queue == nullptr
               ? RxPoller::Worker{fmt::format("gw-rx{}", number_), {}}
               : RxPoller::Worker{fmt::format("gw-rx{}.{}", number_, queue->id), queue->cpu_core};
  };
  tap_.start(tap_chunks_, nullptr);
  for (const QueueConfig& config : change.interface.rx.queues) {
    const Queue& queue = queues_.at(config.id);
    const bool polled = queue.source && is_polled(change, *queue.source);
    queue.receiver->start(queue.bursts, polled ? sources_[*queue.source].poller.get() : nullptr);
    if (config.poll_mode == PollMode::direct && !polled) {
      change.plan.substitute(fmt::format(
          "interface '{}', queue {}: a worker receives for poll_mode: direct, since the {} engine "
          "cannot leave that to the caller here",
          change.interface.name, config.id, name_of(change.plan.engine_of(change.interface))));
    }
  }
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    sources_[i].poller->set_worker(
        is_polled(change, i) ? std::nullopt : std::optional(worker_of(change.queue_of_source(i))));
  }
}

/// A removed queue keeps its memory until its last burst is taken, or one of its regions goes.
void ReceiveSide::forget_removed(const Config& config) {
  std::erase_if(removed_, [&](const auto& entry) {
    if (queues_.contains(entry.first)) return true;
    Receiver& receiver = *receivers_.at(entry.first);
    const bool goes = receiver.ended() ||
                      std::any_of(entry.second.begin(), entry.second.end(),
                                  [&](auto& name) { return find_region(config, name) == nullptr; });
    if (goes) receiver.forget_bursts();
    return goes;
  });
}

void ReceiveSide::stop_waiting() {
  for (const auto& [id, receiver] : receivers_) {
    for (const auto& feeder : receiver->stages()) feeder->stage().give_up_waiting();
  }
  group_.stops_waiting = true;
  if (!sources_.empty() && sources_[0].poller->traits().recorded)
    stop();  // What it has not read is not lost.
  // The application may have stopped polling, and this stream's senders wait until their packets
  // are read.
  for (const Source& source : sources_) {
    if (source.poller->is_routed() && !source.poller->has_worker())
      diagnostics_.guard([&] { source.poller->set_worker(RxPoller::Worker{"gw-drain", {}}); });
  }
}

void ReceiveSide::stop() {
  group_.stopping = true;
  for (const Source& source : sources_) source.poller->interrupt();
}

void ReceiveSide::join_pollers() {
  // Those with no thread go first, since the others wait for all to end.
  for (const Source& source : sources_) source.poller->end_unattended();
  for (const Source& source : sources_) source.poller->join();
  group_.end_stages();  // In case no poller was ever started.
  tap_.end_input();
}

void ReceiveSide::join_stages() {
  for (const auto& [name, stage] : stages_) stage.feeder().join();
}

Receiver* ReceiveSide::find(int queue) const {
  const auto found = queues_.find(queue);
  return found == queues_.end() ? nullptr : found->second.receiver;
}

TimeSource ReceiveSide::time_source() const {
  return sources_.empty() ? TimeSource::worker : sources_[0].poller->traits().time_source;
}

}  // namespace gpuwire::detail
