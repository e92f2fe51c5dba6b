#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

#include "base/clock.h"

namespace gpuwire::detail {

/// Spreads sending over time, so that the average rate stays at or below a cap.
class Pacer {
 public:
  /// 0 is no cap.
  explicit Pacer(double megabits_per_second) : bytes_per_ns_(megabits_per_second / 8000) {}

  bool is_on() const { return bytes_per_ns_ != 0; }

  /// The most to send at once.
  std::size_t slice_bytes() const {
    if (bytes_per_ns_ == 0) return std::numeric_limits<std::size_t>::max();
    return static_cast<std::size_t>(std::min(bytes_per_ns_ * Duration(kSlice).count(), 1e12));
  }

  /// Call when there is something to send after a pause. Idle time earns little credit.
  void resume(TimePoint now) {
    due_ = due_ == TimePoint{} ? now : std::max(due_, now - kIdleCredit);
  }

  /// Returns when `bytes` may leave. They are paid for first, so the cap holds from the start.
  TimePoint admit(std::size_t bytes, TimePoint now) {
    if (bytes_per_ns_ == 0) return now;
    fraction_ns_ += static_cast<double>(bytes) / bytes_per_ns_;
    const Duration whole(static_cast<Duration::rep>(fraction_ns_));
    fraction_ns_ -= static_cast<double>(whole.count());
    due_ = std::max(due_, now - kCatchUp) + whole;
    return due_;
  }

 private:
  static constexpr auto kSlice = 100us;
  static constexpr auto kIdleCredit = 1ms;
  /// Time lost to the scheduler is made up for, up to this much.
  static constexpr auto kCatchUp = 20ms;

  double bytes_per_ns_;
  TimePoint due_;
  double fraction_ns_ = 0;
};

}  // namespace gpuwire::detail
