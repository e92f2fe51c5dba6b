#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuwire::detail {

__extension__ using Int128 = __int128;

/// Every value on the time axis is smaller than this in size.
constexpr Int128 kTimeLimit = Int128{1} << 95;

/// Rounds down. `divisor` is positive.
constexpr Int128 floor_div(Int128 value, Int128 divisor) {
  return (value < 0 ? value - divisor + 1 : value) / divisor;
}

/// A placement: samples, and where they belong. Every method turns packets into these, and what
/// follows is the same for all. Nothing here reads `samples`, which may be in a GPU's memory.
struct Arrival {
  std::uint64_t time_low =
      0;  ///< Its value on the time axis, which the window turns into an index.
  const std::byte* samples = nullptr;
  std::uint32_t bytes = 0;
  std::uint32_t cell = 0;  ///< Its place among the slots of one time index.
  std::int32_t time_high = 0;
  std::uint32_t slot_offset = 0;
  std::int64_t arrival_ns = 0;
  const std::byte* kept_header = nullptr;
  bool continues = false;  ///< It is a further piece of the packet before it, and is not counted.
  bool is_unwrapped = false;  ///< A timestamp has shown how often its counter wrapped.
  /// The time indices just before this one for which its source chose to send nothing. An arrival
  /// with no bytes may be there only to say this.
  std::uint32_t idle_before = 0;

  bool only_tells_of_idle() const { return bytes == 0 && idle_before != 0; }
  Int128 time() const { return Int128{time_high} << 64 | time_low; }
  void set_time(Int128 value) {
    time_low = static_cast<std::uint64_t>(value);
    time_high = static_cast<std::int32_t>(value >> 64);
  }
};

}  // namespace gpuwire::detail
