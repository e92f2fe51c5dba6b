#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>

namespace gpuwire::detail {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = std::chrono::nanoseconds;
using namespace std::chrono_literals;

constexpr TimePoint kNever = TimePoint::max();
constexpr TimePoint kAtOnce{};

/// Does not overflow for Duration::max().
inline TimePoint deadline_after(Duration timeout) {
  const TimePoint now = Clock::now();
  return now + std::clamp(timeout, Duration::zero(), kNever - now);
}

/// The system's clock, which the kernel stamps packets by.
inline std::int64_t ns_since_1970() {
  return Duration(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Wraps, rather than overflows, for an absurd number of seconds in a file.
inline std::int64_t to_ns(std::uint64_t seconds, std::uint64_t nanoseconds) {
  return static_cast<std::int64_t>(seconds * 1'000'000'000 + nanoseconds);
}

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

inline timespec time_left(TimePoint deadline) {
  const Duration left = std::max(deadline, Clock::now()) - Clock::now();
  const auto count = std::max(left, Duration::zero()).count();
  return {count / 1'000'000'000, count % 1'000'000'000};
}

}  // namespace gpuwire::detail
