#pragma once

#include "memory/gpu.h"
#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {

/// Finds out whether a kernel would have to wait for the application's kernels, by launching an
/// empty one now and then. Its GPU must be current for every call.
class LoadProbe {
 public:
  /// Whether no probe has been late for some time. One that is late makes it false for a second, so
  /// it is false too for an application that works in bursts.
  bool finds_gpu_idle() {
    const TimePoint now = Clock::now();
    check(now);
    if (!is_pending_ && now >= launched_ + kInterval) {
      // A stream that has only just become fast knows nothing of the GPU.
      if (now >= launched_ + kHoldOff) busy_until_ = now + 4 * kInterval;
      launch_probe(stream_.get());
      done_.record(stream_.get());
      launched_ = Clock::now();
      is_pending_ = true;
    }
    return now >= busy_until_;
  }

  /// Call this often, so that a probe that is a little late is seen.
  void check() {
    if (is_pending_) check(Clock::now());
  }

 private:
  static constexpr Duration kInterval = 2ms;
  static constexpr Duration kLate = 250us;
  static constexpr Duration kHoldOff = 1s;

  void check(TimePoint now) {
    if (!is_pending_ || now < launched_ + kLate) return;
    is_pending_ = !done_.done();
    if (is_pending_) busy_until_ = now + kHoldOff;
  }

  bool is_pending_ = false;
  TimePoint launched_;
  TimePoint busy_until_;
  GpuEvent done_;
  GpuStream stream_;
};

}  // namespace gpuwire::detail
