#include "stream/rx/rx_poller.h"

#include <fmt/core.h>

#include "base/thread.h"
#include "packet/rss.h"

namespace gpuwire::detail {
namespace {

/// The longest sleep, and so the longest that a request to stop or change goes unseen.
constexpr Duration kTick = 10ms;
/// How often a poller that has no room looks at how full the buffer in front of it is.
constexpr Duration kStalledTick = 1ms;
/// Other traffic may come before the stream does.
constexpr Duration kTimeToMatch = 500ms;
/// A poller keeps polling for this long after a packet, so that the next sender need not wake it.
constexpr Duration kSpin = 100us;
/// After stop(), a sender that keeps going is listened to for this long.
constexpr Duration kDrainTime = 300ms;
/// Enough to read what the largest socket buffer holds. Only a flood takes it all.
constexpr Duration kBacklogTime = 2s;
constexpr Duration kStopGrace = 200ms;
constexpr std::size_t kScratchBytes = kMaxPacketSize + kWrapHeadroom;

/// How many packets, from the first on, have its key and are whole within `longest` bytes.
std::size_t count_alike(std::span<const PacketView> views, std::size_t longest) {
  const FlowKey key = views.front().key;
  std::size_t count = 1;
  while (count < views.size() && views[count].key == key && views[count].missing == 0 &&
         views[count].packet.size <= longest)
    ++count;
  return count;
}

}  // namespace

void PollerGroup::add_poller() {
  const std::scoped_lock lock(mutex_);
  ++running_;
}

void PollerGroup::add_receiver(Receiver& receiver) {
  const std::scoped_lock lock(mutex_);
  receivers_.push_back(&receiver);
}

void PollerGroup::add_stage(StageFeeder& stage) {
  const std::scoped_lock lock(mutex_);
  stages_.push_back(&stage);
}

void PollerGroup::end_stages() {
  const std::scoped_lock lock(mutex_);
  for (StageFeeder* stage : std::exchange(stages_, {})) stage->end_interface();
}

void PollerGroup::end_poller(bool stops_others) {
  std::unique_lock lock(mutex_);
  if (--running_ == 0 || stops_others) stops_waiting = stopping = true;
  if (running_ != 0) return;
  for (Receiver* receiver : receivers_) receiver->end_input();
  lock.unlock();
  end_stages();
}

RxPoller::RxPoller(std::string interface, std::unique_ptr<RxEngine> engine, PollerGroup& group,
                   Diagnostics& diagnostics)
    : interface_(std::move(interface)),
      engine_(std::move(engine)),
      traits_(engine_->traits()),
      loans_(*engine_, traits_.lending),
      group_(group),
      diagnostics_(diagnostics),
      grace_(kStopGrace),
      scratch_(2 * kScratchBytes) {
  const GpuScope scope(traits_.lends_gpu);
  if (traits_.lends_gpu) fetching_.emplace();
}

void RxPoller::reroute(Routing routing) {
  change_waiting_ = true;
  const std::scoped_lock turn(step_mutex_);
  change_waiting_ = false;
  if (is_routed()) {
    count_lost();
  } else {
    group_.add_poller();
  }
  if (pending_.packets.empty()) retired_.clear();
  for (const auto& writer : routing_.writers) {
    if (std::count(routing.writers.begin(), routing.writers.end(), writer) != 0) continue;
    diagnostics_.guard([&] { writer->flush(); });
    if (!pending_.packets.empty()) retired_.push_back(writer);
  }
  // If no queue is left, drops are still counted on the last queue that existed.
  if (routing.unmatched_accounts == nullptr)
    routing.unmatched_accounts = routing_.unmatched_accounts;
  if (routing.lost == nullptr)
    routing.lost = routing_.lost != nullptr ? routing_.lost : routing.unmatched_accounts;
  marks_.reset(*routing.table);
  std::swap(routing_, routing);
}

void RxPoller::set_worker(const std::optional<Worker>& worker) {
  if (worker == worker_) return;
  thread_ = {};
  worker_.reset();
  if (!worker) return;
  // Spinning helps only on a core that nothing else needs.
  const bool spins = core_is_allowed(worker->core.value_or(-1)) && has_cores_to_spare();
  thread_ = start_thread(worker->name, worker->core,
                         [this, spins](const std::stop_token& stop) { run(stop, spins); });
  worker_ = worker;
}

void RxPoller::end_unattended() {
  if (has_worker() || !is_routed()) return;
  const std::scoped_lock turn(step_mutex_);
  if (std::exchange(ended_, true)) return;
  finish();
  group_.end_poller();
}

void RxPoller::join() {
  if (thread_.joinable()) thread_.join();
}

void RxPoller::run(const std::stop_token& stop, bool spins) {
  std::unique_lock turn(step_mutex_);
  if (ended_) return;
  std::optional<GpuScope> scope;  // Otherwise each copy from the GPU would switch contexts.
  diagnostics_.guard([&] { scope.emplace(traits_.lends_gpu); });
  while (!stop.stop_requested()) {
    admit_change();
    if (!take_step(turn, spins && now_ < last_packet_ + kSpin ? kAtOnce : wake_, false)) return;
  }
}

void RxPoller::admit_change() {
  if (!change_waiting_) return;
  step_mutex_.unlock();
  while (change_waiting_) std::this_thread::yield();
  step_mutex_.lock();
}

StageBacklog::State RxPoller::poll_for_waiting_stage() {
  using enum StageBacklog::State;
  if (ended_ || group_.stopping) return idle;
  admit_change();
  stalled_ = nullptr;
  // The packets of a poll lie in the stage's slots, so there can be no second poll before it reads.
  if (routing_.direct) return !routing_.has_one_writer || engine_->is_nearly_full() ? full : idle;
  const TimePoint before = last_packet_;
  try {
    take_in(kAtOnce, false);
  } catch (const std::exception& exception) {
    // The stage is in the middle of a packet, so the exception must not pass through it.
    diagnostics_.fail(as_error(exception));
    group_.stops_waiting = group_.stopping = true;
  }
  ended_ = false;  // The next step finds the end again.
  return last_packet_ != before && stalled_ == nullptr ? growing : idle;
}

void RxPoller::poll() noexcept {
  if (change_waiting_) return;
  std::unique_lock turn(step_mutex_, std::try_to_lock);
  if (turn && !ended_) take_step(turn, kAtOnce, true);
}

bool RxPoller::take_step(std::unique_lock<std::mutex>& turn, TimePoint deadline, bool polled) {
  try {
    step(deadline, polled);
  } catch (const std::exception& exception) {
    diagnostics_.fail(as_error(exception));
    ended_ = true;
    pending_.ended = false;
  }
  if (!ended_) return true;
  finish();
  Receiver* const own_queue = routing_.own_queue;
  const bool has_run_out = pending_.ended;
  turn.unlock();
  group_.end_poller(!has_run_out);
  if (own_queue != nullptr) own_queue->finish_stages();
  return false;
}

void RxPoller::step(TimePoint deadline, bool polled) {
  if (!take_in(deadline, polled)) return;
  if (routing_.own_queue != nullptr) {
    const TimePoint due = routing_.own_queue->service();
    wake_ = std::min(wake_, due);
  }
  if (stalled_ != nullptr) wait_for_room(polled ? kAtOnce : std::min(wake_, now_ + kStalledTick));
}

bool RxPoller::take_in(TimePoint deadline, bool polled) {
  const bool stopping = group_.stopping;
  const TimePoint step_start = now_;
  const bool receives = pending_.packets.empty();
  stalled_ = nullptr;
  loans_.reclaim();
  if (receives) {
    if (stopping && give_up_ == kNever)
      give_up_ = deadline_after(traits_.recorded ? 0ns : kDrainTime);
    ended_ = stopping && Clock::now() >= give_up_;
    if (ended_) drop_backlog();
    if (ended_) return false;
    receive(stopping ? kAtOnce : deadline);
  }
  now_ = Clock::now();
  if (!pending_.packets.empty()) last_packet_ = now_;
  std::span<const PacketView>& packets = pending_.packets;
  for (std::size_t taken = 1; taken != 0 && !packets.empty(); packets = packets.subspan(taken))
    taken = steer(packets);
  if (packets.empty()) {
    for (const auto& writer : routing_.writers) writer->end_poll();
    engine_->release();
    retired_.clear();
  }
  // A poll whose packets had to wait says nothing of what has arrived since.
  const bool caught_up = receives && stalled_ == nullptr && pending_.drained;
  ended_ = stalled_ == nullptr && (pending_.ended || (stopping && caught_up));
  if (ended_) return false;

  // Waiting with several writers would hold up the others.
  const bool is_full =
      stalled_ != nullptr && (!routing_.has_one_writer || engine_->is_nearly_full());
  if (is_full != status_.is_full.load(std::memory_order_relaxed)) status_.is_full = is_full;
  note_progress(step_start, caught_up);
  wake_ = now_ + kTick;
  for (const auto& writer : routing_.writers) {
    if (polled && writer.get() != routing_.tap) writer->flush();
    if (now_ >= writer->deadline()) writer->on_deadline(now_);
    wake_ = std::min(wake_, writer->deadline());
  }
  note_flushes();
  if (now_ >= next_drop_check_) count_lost();
  if (now_ >= next_review_) review(false);
  return true;
}

/// Timeouts are judged as of a time before which everything has been read. The clock alone will not
/// do, since this thread may have been paused while packets went on arriving.
void RxPoller::note_progress(TimePoint step_start, bool caught_up) {
  if (time_behind_ == 0ns) behind_since_ = step_start;
  time_behind_ += std::min<Duration>(now_ - step_start, kTick);
  if (!caught_up && (stalled_ != nullptr || time_behind_ < kBacklogTime)) return;
  read_until_ = caught_up ? step_start : behind_since_;
  time_behind_ = 0ns;
}

void RxPoller::note_flushes() {
  TimePoint oldest = kNever;
  for (const auto& writer : routing_.writers) {
    if (writer->role().feeds_stage) oldest = std::min(oldest, writer->filling_since());
  }
  if (oldest <= flushing_.second) return;
  // Pairs with StageInput::read_until(), and follows the packets that were passed on.
  status_.flushed_until.store(oldest == kNever ? read_until_ : flushing_.first,
                              std::memory_order_release);
  flushing_ = {read_until_, now_};
}

void RxPoller::receive(TimePoint deadline) {
  pending_ = {};
  ReceiveSpace receive_space;
  if (PacketWriter* writer = routing_.receive_space) {
    // With a single writer, packets that it has no room for are better left with the kernel.
    if (routing_.has_one_writer && must_wait(*writer)) return;
    if (writer->open(kAtOnce)) receive_space = writer->receive_space();
  }
  receive_space.longest = routing_.longest;
  receive_space.is_for_batches = routing_.has_one_writer && routing_.receive_space != nullptr &&
                                 routing_.receive_space->role().feeds_stage;
  if (routing_.direct) routing_.direct->before_receive();
  pending_ = engine_->receive(receive_space, deadline);
  if (routing_.direct) routing_.direct->after_receive(pending_.packets, *engine_);
  if (!pending_.packets.empty()) arrival_ns_ = ns_since_1970();
}

/// Takes the first packet, and with it those behind it that plainly go the same way. Returns how
/// many, which is 0 if the first has to wait.
std::size_t RxPoller::steer(std::span<const PacketView> views) {
  const PacketView& view = views.front();
  if (view.key.rejection != Rejection::none) [[unlikely]] {
    const bool is_damaged = view.key.rejection == Rejection::checksum;
    (is_damaged ? routing_.unmatched_accounts->checksum : routing_.unmatched_accounts->unmatched)
        .add();
    checksum_drops_ += is_damaged ? 1 : 0;
    return 1;
  }
  const std::size_t index = marks_.match(*routing_.table, view);
  const FlowTable::Rule* rule =
      index < routing_.routes.size() ? &routing_.table->rules()[index] : nullptr;
  const bool unwraps =
      rule != nullptr && !rule->unwraps.empty() && view.packet.size <= kScratchBytes;
  const PacketView& packet = unwraps ? inner_ = decapsulate(view, *rule) : view;
  PacketWriter* writer =
      rule != nullptr
          ? routing_.routes[index][rss_choice(packet.key, routing_.routes[index].size())]
          : routing_.unmatched;

  const std::uint32_t size = packet.packet.size + view.missing;
  const bool fits = writer != nullptr && view.missing == 0 && size <= writer->role().longest;
  if (fits && (must_wait(*writer) ||
               (routing_.tap != nullptr && traits_.lossless && must_wait(*routing_.tap))))
    return 0;

  if (!matched_ && (rule != nullptr || (writer != nullptr && routing_.routes.empty())))
    group_.any_matched = matched_ = true;
  if (!matched_) {
    traffic_summary_.count(view);
    unmatched_since_ = std::min(unmatched_since_, now_);
  }
  if (writer == nullptr) {
    routing_.unmatched_accounts->unmatched.add();
  } else if (!fits) {
    writer->role().accounts->oversize.add();
    oversize_bytes_ = std::max(oversize_bytes_, size);
  } else if (!writer->open(kAtOnce)) {
    writer->role().accounts->no_buffer.add();
    ++no_buffer_drops_;
  } else if (matched_ && routing_.tap == nullptr && routing_.table->goes_by_key()) {
    const std::size_t count =
        count_alike(views.first(std::min(views.size(), writer->room())), writer->role().longest);
    writer->append(views.first(count), rule, now_, arrival_ns_);
    return count;
  } else {
    // The tap goes first, since the writer may move a packet that lies in its own memory.
    if (PacketWriter* tap = routing_.tap) {
      if (view.packet.size > tap->role().longest) {
        tap->role().accounts->oversize.add();
      } else if (tap->open(kAtOnce)) {
        tap->append({&view, 1}, rule, now_, arrival_ns_);
      } else {
        tap->role().accounts->no_buffer.add();
      }
    }
    writer->append({&packet, 1}, rule, now_, arrival_ns_);
  }
  return 1;
}

PacketView RxPoller::decapsulate(const PacketView& view, const FlowTable::Rule& rule) {
  const InnerFrame inner = find_inner(view, rule.unwraps).value();
  if (!view.on_device() || inner.is_contiguous()) return unwrap(view, inner, scratch_.data());
  const GpuScope scope(traits_.lends_gpu);
  PacketView fetched = view;
  fetched.header = fetched.packet.data = &scratch_[kScratchBytes];
  const std::size_t split = std::min(view.split, view.packet.size);
  std::copy_n(view.header, split, &scratch_[kScratchBytes]);
  cuda::copy(&scratch_[kScratchBytes + split], view.packet.data + split, view.packet.size - split,
             fetching_->get());
  fetching_->synchronize();
  return unwrap(fetched, inner, scratch_.data());
}

bool RxPoller::must_wait(PacketWriter& writer) {
  if (writer.open(kAtOnce) || grace_ <= 0ns || writer.abandoned()) return false;
  // An application that neglects one queue's bursts must not hold up others, unless it has to.
  const bool waits = writer.role().feeds_stage || traits_.lossless ||
                     (routing_.has_one_writer && &writer == routing_.receive_space);
  if (waits) stalled_ = &writer;
  return waits;
}

void RxPoller::wait_for_room(TimePoint deadline) {
  const TimePoint start = Clock::now();
  stalled_->open(deadline);
  if (group_.stops_waiting) grace_ -= Clock::now() - start;
}

/// What a receiver that is too slow has not taken in by the end would otherwise be in no account.
void RxPoller::drop_backlog() {
  if (traits_.lossless) return;
  if (routing_.direct) routing_.direct->stop();
  const TimePoint end = deadline_after(kBacklogTime);
  for (Received rest; !rest.drained && !rest.ended && Clock::now() < end; engine_->release()) {
    rest = engine_->receive({.longest = routing_.longest}, kAtOnce);
    routing_.lost->no_buffer.add(rest.packets.size());
    no_buffer_drops_ += rest.packets.size();
  }
}

void RxPoller::count_lost() {
  const std::uint64_t lost = engine_->kernel_drops();
  routing_.lost->kernel.add(lost - status_.kernel_drops.exchange(lost));
  next_drop_check_ = now_ + kTick;
}

void RxPoller::finish() {
  for (const auto& writer : routing_.writers) diagnostics_.guard([&] { writer->flush(); });
  status_.flushed_until.store(kNever, std::memory_order_release);
  count_lost();
  engine_->close(diagnostics_);
  review(true);
}

void RxPoller::review(bool is_final) {
  next_review_ = now_ + Diagnostics::kReviewInterval;
  Diagnostics notes;
  const auto note_drops = [&](std::uint64_t packets, const char* cause) {
    if (packets != 0)
      notes.warn(fmt::format("interface '{}' lost {} packets {}", interface_, packets, cause));
  };
  note_drops(
      status_.kernel_drops,
      "that the kernel or the NIC dropped, since they were not read in time. Raise the packet "
      "region's num_bufs and net.core.rmem_max, or give the queue a cpu_core");
  note_drops(no_buffer_drops_,
             "for which no buffer was free. Take and release bursts sooner, or raise the packet "
             "region's num_bufs");
  note_drops(checksum_drops_,
             "whose IPv4 or UDP checksum was wrong. Check the cables and the sender");
  if (oversize_bytes_ != 0) {
    notes.warn(
        fmt::format("interface '{}' dropped packets of up to {} bytes as oversize; raise the "
                    "region's buf_size, or max_payload_size",
                    interface_, oversize_bytes_));
  }
  engine_->explain(notes);
  if (!group_.any_matched && unmatched_since_ != kNever &&
      (is_final || now_ - unmatched_since_ >= kTimeToMatch)) {
    const std::string message =
        fmt::format("no packet matched a flow of interface '{}'. The traffic was:{}", interface_,
                    traffic_summary_.describe());
    // A capture whose every packet was rejected has produced nothing at all.
    if (is_final && traits_.recorded && !group_.stopping && routing_.unmatched == nullptr) {
      diagnostics_.fail(Error(Layer::input, message, "Change rx.flows to match one of these."));
    } else {
      notes.warn(message);
    }
  }
  diagnostics_.review(this, notes.warnings(), is_final);
}

}  // namespace gpuwire::detail
