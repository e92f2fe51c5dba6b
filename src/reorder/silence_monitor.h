#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace gpuwire::detail {

/// Notices a pause in which, at the stream's recent rate, its counter could have gone half way
/// round. The next packet's counter then cannot say how many were lost.
class SilenceMonitor {
 public:
  /// `cycle` is MethodShape::counter_cycle.
  explicit SilenceMonitor(double cycle = 0)
      : half_cycle_(cycle / 2),
        span_(static_cast<std::uint32_t>(std::clamp(cycle, 64.0, 65536.0))) {}

  /// Takes a packet's time of arrival. Returns the length of the pause before it in half cycles, if
  /// each packet is one step of the counter; or 0 if that is less than one.
  double observe(std::int64_t ns) {
    // Unsigned, since the times of a damaged capture can be anything.
    const auto pause = static_cast<std::int64_t>(static_cast<std::uint64_t>(ns) - last_ns_);
    const double half_cycles =
        pause > long_pause_ns_ ? static_cast<double>(pause) / static_cast<double>(long_pause_ns_)
                               : 0;
    last_ns_ = ns;
    if (--until_review_ == 0) review();
    return half_cycles;
  }

  /// Whether one of the packets up to this time may have ended a long pause.
  bool may_have_paused(std::int64_t last_ns) const {
    const std::uint64_t elapsed = static_cast<std::uint64_t>(last_ns) - last_ns_;
    return elapsed > static_cast<std::uint64_t>(long_pause_ns_) ||
           interval_ < std::min(span_ / 4, 64U);
  }

  /// Takes many packets by the time of the last.
  void observe_run(std::size_t packets, std::int64_t last_ns) {
    last_ns_ = last_ns;
    if (packets < until_review_) {
      until_review_ -= packets;
    } else {
      interval_ += packets - until_review_;
      review();
    }
  }

 private:
  struct Mark {
    std::uint64_t ns = 0;
    std::uint64_t packets = 0;
  };

  /// The rate is measured over the last one or two spans, and afresh at shorter intervals.
  void review() {
    const Mark now{last_ns_, packets_ += interval_};
    if (older_.packets == 0) older_ = newer_ = now;
    if (now.packets - newer_.packets >= span_) older_ = std::exchange(newer_, now);
    const auto elapsed = static_cast<double>(static_cast<std::int64_t>(now.ns - older_.ns));
    const double long_pause =
        elapsed / static_cast<double>(std::max<std::uint64_t>(now.packets - older_.packets, 1)) *
        half_cycle_;
    long_pause_ns_ = packets_ >= 4 && long_pause >= 1 && long_pause < 1e18
                         ? static_cast<std::int64_t>(long_pause)
                         : INT64_MAX;
    until_review_ = interval_ =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(packets_, span_ / 4));
  }

  double half_cycle_;
  std::uint32_t span_;
  std::uint64_t last_ns_ = 0;
  std::int64_t long_pause_ns_ = INT64_MAX;
  std::uint32_t until_review_ = 1;
  std::uint32_t interval_ = 1;
  std::uint64_t packets_ = 0;  ///< At the last review.
  Mark older_;
  Mark newer_;
};

}  // namespace gpuwire::detail
