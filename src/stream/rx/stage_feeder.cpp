#include "stream/rx/stage_feeder.h"

#include <algorithm>

#include "base/thread.h"
#include "reorder/stage_warnings.h"

namespace gpuwire::detail {
namespace {

// A kernel launch takes as long as a thousand packets, so packets are pushed many at a time. But
// what has not been pushed when a batch's last packet arrives adds to the batch's latency.
constexpr std::size_t kBytesForIdleGpu = std::size_t{512} << 10;
constexpr std::size_t kMostUnpushedBytes = std::size_t{8} << 20;
constexpr Duration kLongestUnpushed = 200us;

constexpr Duration kGpuPollInterval = 10us;
constexpr Duration kGpuSleepInterval = 25us;
constexpr Duration kMergePollInterval = 1ms;
/// The thread keeps polling for this long after a packet, so that the next need not wake it.
constexpr Duration kSpinTime = 200us;
/// So that a poller that runs the stage gets back to its engine.
constexpr int kMostRounds = 256;

}  // namespace

StageFeeder::StageFeeder(const StageSpec& spec, Diagnostics& diagnostics)
    : Reorder(std::make_unique<Stage>(spec, &diagnostics)), diagnostics_(diagnostics) {
  stage().set_backlog(*this);
}

StageFeeder::~StageFeeder() {
  end_input();
  join();
  // The inputs go before the stage does, so no kernel may still be reading them.
  Diagnostics ignored;
  ignored.guard([&] { stage().drain(); });
}

void StageFeeder::start_thread(std::string name, std::optional<int> core) {
  thread_ = detail::start_thread(std::move(name), core, [this] { run(); });
  has_thread_ = true;
}

void StageFeeder::join() {
  if (thread_.joinable()) thread_.join();
}

void StageFeeder::end_input() {
  input_ended_ = true;
  notifier_.notify();
}

bool StageFeeder::has_packets() const {
  return std::any_of(inputs_.begin(), inputs_.end(),
                     [](auto& each) { return each->has_packets(); });
}

bool StageFeeder::has_readable_packets() {
  if (arrival_order_.is_used()) return arrival_order_.can_feed();
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (!stage().merger().is_blocked(i) && inputs_[i]->has_packets()) return true;
  }
  return false;
}

StageBacklog::State StageFeeder::hold_packets() {
  if (is_discarding_) return State::full;
  release_pushes(stage().completed_so_far());
  const State polled = poll_ ? poll_() : State::idle;
  is_discarding_ = polled == State::full ||
                   std::ranges::any_of(inputs_, [](const auto& each) { return each->is_full(); });
  return is_discarding_ ? State::full : polled;
}

std::uint64_t StageFeeder::dropped_packets() const {
  std::uint64_t drops = 0;
  for (const auto& input : inputs_) drops = std::max(drops, input->kernel_drops());
  return drops;
}

/// Gives each input one turn, and returns how many packets were read.
std::size_t StageFeeder::read_in_turn(TimePoint now) {
  InputMerger& merger = stage().merger();
  const auto most =
      merger.is_merging() ? std::optional(InputMerger::kPacketsPerTurn) : std::nullopt;
  std::size_t count = 0;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (merger.is_blocked(i)) continue;
    StageInput& input = *inputs_[i];
    merger.select(i, now);
    const std::size_t fed = input.feed(stage(), most);
    count += fed;
    if (fed != 0 || !merger.is_waiting()) continue;
    const TimePoint read_until = input_ended_ ? kNever : input.read_until();
    if (!input.has_packets()) merger.note_empty(i, read_until, now);
  }
  return count;
}

/// Returns whether any packet has gone on.
bool StageFeeder::read_inputs(TimePoint now) {
  stage().set_time(now);
  is_discarding_ = false;
  const std::size_t count =
      arrival_order_.is_used() ? arrival_order_.feed(stage()) : read_in_turn(now);
  const bool has_released = stage().merger().release(now);
  if (count == 0 && !has_released) return false;
  if (push_deadline_ == kNever) push_deadline_ = now + kLongestUnpushed;
  unpushed_ += count;
  last_packet_ = now;
  return true;
}

bool StageFeeder::is_push_due(TimePoint now, bool is_idle) {
  if (push_deadline_ == kNever) return false;
  if (stage().needs_push() || is_discarding_ || now >= push_deadline_) return true;
  const std::size_t bytes = unpushed_ * stage().packet_bytes();
  return bytes >= kMostUnpushedBytes ||
         (is_idle && bytes >= kBytesForIdleGpu && released_ == pushed_) ||
         std::any_of(inputs_.begin(), inputs_.end(), [](auto& each) { return each->needs_push(); });
}

void StageFeeder::push() {
  pushed_ = stage().end_push();
  for (const auto& input : inputs_) input->note_push(pushed_);
  unpushed_ = 0;
  push_deadline_ = kNever;
}

void StageFeeder::release_finished(TimePoint now) {
  if (released_ == pushed_) return;
  if (stage().gpu() && now < next_gpu_poll_ && pushed_ - released_ < StageInput::kMostPushes / 2)
    return;
  next_gpu_poll_ = now + kGpuPollInterval;
  release_pushes(stage().completed());
}

void StageFeeder::release_pushes(std::uint64_t completed) {
  if (completed <= released_) return;
  released_ = completed;
  for (const auto& input : inputs_) input->release_push(completed);
}

TimePoint StageFeeder::service() {
  const GpuScope scope(stage().gpu());
  TimePoint now;
  bool is_idle = false;
  for (int round = 0; round < kMostRounds && !is_idle; ++round) {
    now = Clock::now();
    is_idle = !read_inputs(now);
    if (is_push_due(now, is_idle)) push();
    release_finished(now);
  }
  if (now >= next_review_) {
    explain_stage(stage(), false);
    next_review_ = now + Diagnostics::kReviewInterval;
  }
  if (!is_idle) return now;

  // Timeouts are judged as of a time before which every packet has been read.
  TimePoint next = stage().next_timeout();
  if (next <= now) {
    TimePoint read_until = now;
    for (const auto& input : inputs_) read_until = std::min(read_until, input->read_until());
    read_until = std::min(read_until, arrival_order_.unread_since());
    if (next <= read_until && !has_readable_packets()) {
      if (push_deadline_ != kNever) push();
      stage().expire(read_until);
    }
    next = std::max(stage().next_timeout(), now + kMergePollInterval);
  }
  if (stage().merger().is_waiting() || arrival_order_.unread_since() != kNever)
    next = std::min(next, now + kMergePollInterval);
  if (released_ != pushed_ || has_readable_packets())
    next = std::min(next, now + kGpuSleepInterval);
  return std::min({next, push_deadline_, next_review_});
}

void StageFeeder::wait(TimePoint deadline, bool spins) {
  if (spins && Clock::now() < last_packet_ + kSpinTime) return;
  notifier_.wait_until(deadline, [&] { return input_ended_ || has_readable_packets(); });
}

void StageFeeder::run() {
  const bool spins = has_cores_to_spare();
  diagnostics_.guard([&] {
    const GpuScope scope(stage().gpu());
    while (!input_ended_) wait(service(), spins);
    while (has_packets()) service();
    if (push_deadline_ != kNever) push();
    stage().finish();
  });
  for (const auto& input : inputs_) input->close();
  stage().close();
}

}  // namespace gpuwire::detail
