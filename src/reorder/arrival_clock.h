#pragma once

#include <algorithm>
#include <cstdint>

namespace gpuwire::detail {

/// What the times of arrival say about a segment: its pace, and where it paused.
class ArrivalClock {
 public:
  /// A shorter silence is never a pause.
  static constexpr std::int64_t kLeastPauseNs = 50'000'000;

  void begin_segment() { has_begun_ = false; }

  /// Unsigned, since the times of a damaged capture can be anything.
  static std::int64_t between(std::int64_t from_ns, std::int64_t to_ns) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(to_ns) - from_ns);
  }
  std::int64_t since_last(std::int64_t ns) const { return has_begun_ ? between(last_ns_, ns) : 0; }

  /// Notes a packet that belongs to the segment.
  void note(std::int64_t ns) {
    if (!has_begun_) first_ns_ = last_ns_ = ns;
    has_begun_ = true;
    last_ns_ = std::max(last_ns_, ns);
  }

  /// The mean time between two of the segment's `count` packets or rows. 0 if it is not known.
  double period_ns(std::uint64_t count) const {
    if (!has_begun_ || count < 2) return 0;
    return static_cast<double>(between(first_ns_, last_ns_)) / static_cast<double>(count - 1);
  }

  /// How long a silence must be to stand out, in a segment of so many packets.
  std::int64_t pause_ns(std::uint64_t packets) const {
    return static_cast<std::int64_t>(
        std::clamp<double>(8 * period_ns(packets), kLeastPauseNs, 1e18));
  }

 private:
  bool has_begun_ = false;
  std::int64_t first_ns_ = 0;
  std::int64_t last_ns_ = 0;
};

}  // namespace gpuwire::detail
