#include "stream/rx/receive_side.h"

#include <fmt/core.h>

#include "base/thread.h"
#include "config/names.h"

namespace gpuwire::detail {
namespace {

/// How long a stage's packets wait for more, so that one kernel launch serves many.
constexpr Duration kStageLinger = 200us;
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

void ReceiveSide::apply(Plan& plan, RegionPlanner& region_planner) {
  const InterfaceConfig& interface = plan.config.interfaces[number_];
  const RxConfig& rx = interface.rx;
  Change change{plan, region_planner, interface, std::make_shared<FlowTable>(rx), queues_};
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
    Queue& queue = change.queues.at(config.id);
    if (!sources_[0].poller->traits().lends_gpu) region_planner.note_staging(interface, config);
    if (!queues_.contains(config.id)) add_stages(change, config, queue);
    if (!queue.bursts && has_bursts(rx, config))
      queue.bursts =
          std::make_shared<ChunkPool>(region_planner.for_bursts(interface, config), diagnostics_);
  }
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
      source_for(change.plan.config, change.interface,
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

void ReceiveSide::add_stages(Change& change, const QueueConfig& config, const Queue& queue) {
  const RxConfig& rx = change.interface.rx;
  for (const ReorderConfig& stage : rx.reorder_configs) {
    if (queue_of(rx, stage) != &config) continue;
    // A CPU stage on the poller's own thread frees each chunk at once; few stay in the cache.
    auto [spec, chunks] = change.region_planner.for_stage(
        change.interface, stage, queue.source && stage.reorder_type == ReorderType::cpu);
    spec.wait_policy = sources_[0].poller->traits().lossless ? WaitPolicy::full : WaitPolicy::brief;
    spec.timeout = timeout_of(config);
    spec.time_source = time_source();
    queue.receiver->add_stage(std::make_unique<StageFeeder>(
        spec, std::make_shared<ChunkPool>(chunks, diagnostics_), diagnostics_));
  }
}

/// For the queue's bursts if `stage` is null.
ChunkWriter::Spec ReceiveSide::writer_spec(std::size_t source, const QueueConfig& config,
                                           const Queue& queue, const StageFeeder* stage) const {
  const RxEngine::Traits& traits = sources_[source].poller->traits();
  const Duration timeout = timeout_of(config);
  ChunkWriter::Spec spec{.pool = stage != nullptr ? stage->chunks() : queue.bursts,
                         .accounts = &queue.receiver->accounts(),
                         .feeds_stage = stage != nullptr,
                         .is_secondary = queue.source.value_or(0) != source,
                         .consumer = stage != nullptr && queue.source != source
                                         ? &queue.receiver->notifier()
                                         : nullptr,
                         .source_gpu = traits.lends_gpu,
                         .loans = &sources_[source].poller->loans()};
  if (traits.recorded) return spec;
  if (stage != nullptr) {
    spec.linger = timeout == 0ns ? kStageLinger : std::min(kStageLinger, timeout / 4);
  } else if (timeout != 0ns || config.poll_mode == PollMode::direct) {
    spec.linger = timeout;
  }
  if (spec.is_secondary)
    spec.linger = std::min(spec.linger.value_or(kSecondaryLinger), kSecondaryLinger);
  return spec;
}

RxPoller::Routing ReceiveSide::route(const Change& change, std::size_t source, Writers& writers) {
  const RxConfig& rx = change.interface.rx;
  RxPoller::Routing routing{.table = change.table, .is_first = source == 0};
  const auto store_segment = [&](const ChunkWriter::Spec& spec) {
    const auto old = sources_[source].writers.find(spec.pool.get());
    auto& writer = writers[spec.pool.get()] =
        old != sources_[source].writers.end() ? old->second : std::make_shared<ChunkWriter>(spec);
    return routing.writers.emplace_back(writer).get();
  };

  std::map<std::pair<int, std::string>, ChunkWriter*> writer_of;  // By queue, and stage or "".
  std::size_t expected = 0;
  for (const QueueConfig& config : rx.queues) {
    const Queue& queue = change.queues.at(config.id);
    for (const auto& stage : queue.receiver->stages())
      writer_of[{config.id, stage->name()}] =
          store_segment(writer_spec(source, config, queue, stage.get()));
    if (queue.bursts)
      writer_of[{config.id, ""}] = store_segment(writer_spec(source, config, queue, nullptr));
    if (queue.source == source) routing.own_queue = queue.receiver;
  }
  for (const auto& writer : routing.writers) {
    const std::size_t longest = writer->spec().pool->max_packet_size();
    routing.longest = routing.longest == 0 ? longest : std::min(routing.longest, longest);
    if (!writer->spec().is_secondary && expected++ == 0) routing.receive_space = writer.get();
  }
  routing.has_one_writer = expected == 1;

  for (const FlowTable::Rule& rule : change.table->rules()) {
    const ReorderConfig* stage = stage_of(rx, rule.id);
    std::vector<ChunkWriter*>& route = routing.routes.emplace_back();
    for (const int queue : rule.queues)
      route.push_back(writer_of.at({queue, stage != nullptr ? stage->name : ""}));
  }
  // Any receiver will do for the accounts of a poller whose first queue could not be added.
  if (!sources_[source].poller->is_routed() && rx.queues.empty())
    routing.unmatched_accounts = &receivers_.begin()->second->accounts();
  if (!rx.queues.empty())
    routing.unmatched_accounts = &change.queues.at(rx.queues[0].id).receiver->accounts();
  if (!rx.queues.empty() && !rx.flow_isolation)
    routing.unmatched = writer_of.at({rx.queues[0].id, ""});
  if (routing.own_queue != nullptr) routing.lost = &routing.own_queue->accounts();
  if (tap_chunks_) {
    const RxEngine::Traits& traits = sources_[source].poller->traits();
    routing.tap = store_segment({.pool = tap_chunks_,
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
    if (queue.source || queue.receiver->stages().empty() || stage_threads_.contains(config.id))
      continue;
    stage_threads_[config.id] = start_thread(
        worker_of(&config).name, config.cpu_core,
        [this, &receiver = *queue.receiver] { receiver.run(diagnostics_, group_.read_until); });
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

void ReceiveSide::join() {
  // Those with no thread go first, since the others wait for all to end.
  for (const Source& source : sources_) source.poller->end_unattended();
  for (const Source& source : sources_) source.poller->join();
  stage_threads_.clear();
  tap_.end_input();
}

Receiver* ReceiveSide::find(int queue) const {
  const auto found = queues_.find(queue);
  return found == queues_.end() ? nullptr : found->second.receiver;
}

TimeSource ReceiveSide::time_source() const {
  return sources_.empty() ? TimeSource::worker : sources_[0].poller->traits().time_source;
}

}  // namespace gpuwire::detail
