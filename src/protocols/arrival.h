#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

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

/// Arrivals that repeat those before them, a step further on each time round. Each source that
/// takes a turn, or each piece of a slot, is a *lane*. Arrival n is lane n modulo their number.
struct ArrivalRun {
  std::span<const Arrival> lanes;  ///< Round 0.
  /// The round that the run starts with. 1 if the lanes have been admitted by themselves.
  std::uint32_t first_round = 1;
  std::uint32_t count = 0;
  // What each round adds.
  std::uint64_t time_step = 0;
  std::uint32_t cell_step = 0;
  std::uint32_t offset_step = 0;
  std::ptrdiff_t address_step = 0;
  std::int64_t last_arrival_ns = 0;
  bool is_one_packet = false;  ///< The arrivals are its pieces.
  bool is_wide = false;        ///< Each arrival fills a whole number of cells, from its own on.

  std::uint32_t period() const { return static_cast<std::uint32_t>(lanes.size()); }
  /// How many of the arrivals are of that lane.
  std::uint32_t rounds_of(std::uint32_t lane) const {
    return (count + period() - 1 - lane) / period();
  }
};

}  // namespace gpuwire::detail
