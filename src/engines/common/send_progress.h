#pragma once

#include <vector>

#include "engines/common/engine.h"

namespace gpuwire::detail {

/// The work requests of a verbs send queue, from posting until the stream has reaped them.
class SendProgress {
 public:
  /// What to do when a poll has found nothing.
  enum class Step { poll_again, rest, take_back };

  SendProgress() { finished_.reserve(8); }

  /// Requests are counted from the start, and finish in order.
  std::uint64_t posted() const { return posted_; }
  std::uint64_t settled() const { return settled_; }
  std::size_t in_flight() const { return posted_ - settled_; }

  void add_posted(std::size_t count) {
    posted_ += count;
    active_at_ = Clock::now();
  }

  /// The requests before `end` have finished.
  void settle(std::uint64_t end, bool were_sent) {
    if (end <= settled_) return;
    if (finished_.empty() || finished_.back().were_sent != were_sent)
      finished_.push_back({0, were_sent});
    finished_.back().count += end - std::exchange(settled_, end);
    active_at_ = Clock::now();
    if (in_flight() == 0) take_back_at_ = kNever;
  }

  Step next_step(bool gives_up) {
    const TimePoint now = Clock::now();
    if (gives_up && take_back_at_ == kNever) take_back_at_ = now + kLastChance;
    if (now >= take_back_at_) return Step::take_back;
    return now - active_at_ < kSpin ? Step::poll_again : Step::rest;
  }

  bool has_finished() const { return !finished_.empty(); }
  TxEngine::Reaped take_finished() {
    if (finished_.empty()) return {};
    const TxEngine::Reaped first = finished_.front();
    finished_.erase(finished_.begin());
    return first;
  }

 private:
  static constexpr Duration kSpin = 100us;
  /// After the stream gives up, the NIC has this long to send what is posted.
  static constexpr Duration kLastChance = 100ms;

  std::uint64_t posted_ = 0;
  std::uint64_t settled_ = 0;
  std::vector<TxEngine::Reaped> finished_;
  TimePoint active_at_;
  TimePoint take_back_at_ = kNever;
};

}  // namespace gpuwire::detail
