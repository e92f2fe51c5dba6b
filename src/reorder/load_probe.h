#pragma once

#include <bit>

#include "memory/gpu.h"
#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {

/// Finds out whether a kernel would have to wait for the application's kernels, by launching an
/// empty one now and then. Its GPU must be current for every call.
class LoadProbe {
 public:
  /// Whether most of the last probes were seen to end in time. Several that are seen to be late
  /// make it false for a second, so it is false too for an application that works in bursts.
  bool finds_gpu_idle() {
    const TimePoint now = Clock::now();
    check(now);
    if (!is_pending_ && now >= launched_ + kInterval) {
      // A stream that has only just become fast knows nothing of the GPU.
      on_time_ = now >= launched_ + kHoldOff ? 0 : on_time_ << 1;
      late_ <<= 1;
      launch_probe(stream_.get());
      done_.record(stream_.get());
      launched_ = Clock::now();
      is_pending_ = true;
    }
    return now >= busy_until_ && std::popcount(on_time_) >= 5;
  }

  /// Call this often. A probe that is looked at only long after its launch shows nothing.
  void check() {
    if (is_pending_) check(Clock::now());
  }

 private:
  static constexpr Duration kInterval = 1ms;
  static constexpr Duration kFirstLook = 50us;
  static constexpr Duration kLate = 400us;
  static constexpr Duration kHoldOff = 1s;

  void check(TimePoint now) {
    if (!is_pending_ || now < launched_ + kFirstLook) return;
    is_pending_ = !done_.done();
    if (now < launched_ + kLate) {
      on_time_ |= is_pending_ ? 0 : 1;
    } else if (is_pending_) {
      late_ |= 1;
      if (std::popcount(late_) >= 2 || now >= launched_ + 2 * kInterval)
        busy_until_ = now + kHoldOff;
    }
  }

  // A bit for each of the last eight probes.
  std::uint8_t on_time_ = 0;
  std::uint8_t late_ = 0;
  bool is_pending_ = false;
  TimePoint launched_;
  TimePoint busy_until_;
  GpuEvent done_;
  GpuStream stream_;
};

}  // namespace gpuwire::detail
