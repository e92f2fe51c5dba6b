#pragma once

#include "protocols/stream_format.h"

namespace gpuwire::detail {

/// Turns values on the time axis into positions: indices that count from the first slot of the
/// first batch since start(), so that no counter, however wide, overflows them.
///
/// The exact arithmetic has 128 bits. It is done once for an anchor, and values near the anchor
/// then take one 64-bit division, or none if the step is 1.
class TimeAxis {
 public:
  /// No position is further than this from another that it is measured from.
  static constexpr std::int64_t kFar = std::int64_t{1} << 60;

  /// Makes `value` the first of a stream, and returns its position, which is below `rows`.
  std::int64_t start(const TimeScale& scale, std::uint32_t rows, Int128 value);

  /// The values around the anchor. A copy of this can stay in registers.
  struct Near {
    static constexpr std::uint64_t kAnyRemainder = UINT64_MAX;

    /// False if the value is too far away, or off the grid. The position is one of those that it
    /// can stand for.
    bool find(Int128 value, std::int64_t& position) const {
      const auto offset = static_cast<AxisValue>(value - lowest_value);
      const auto units = static_cast<std::uint64_t>(offset);
      if (offset >> 64 != 0 || units >= value_range) return false;
      if (divisor == 1) {
        position = lowest_position + static_cast<std::int64_t>(units);
        return true;
      }
      const std::uint64_t halves = units * multiplier + addend;
      position = lowest_position + static_cast<std::int64_t>(halves / divisor);
      return remainder_on_grid == kAnyRemainder || halves % divisor == remainder_on_grid;
    }

    Int128 lowest_value = 0;
    std::uint64_t value_range = 0;
    std::int64_t lowest_position = 0;
    std::uint64_t multiplier = 1;
    std::uint64_t addend = 0;
    std::uint64_t divisor = 1;
    std::uint64_t remainder_on_grid = kAnyRemainder;
  };

  /// Of all that the value can stand for, the position nearest to `near`. A tie goes forward.
  std::int64_t position_of(Int128 value, std::int64_t near) {
    std::int64_t position = 0;
    if (near_.find(value, position) && std::abs(position - near) < unambiguous_) return position;
    return position_exactly(value, near);
  }
  const Near& near() const { return near_; }
  /// A position this close to another cannot be nearer to it in another turn of the counter.
  std::int64_t unambiguous() const { return unambiguous_; }

  /// How far the value lies from the nearest step, for a value at about that position. Always 0
  /// once the stream has shown jitter, and where the scale does not check its grid.
  std::int64_t offset_from_grid(Int128 value, std::int64_t near) {
    return near_.remainder_on_grid == Near::kAnyRemainder ? 0 : work_out_offset(value, near);
  }
  bool is_small_offset(std::int64_t offset) const {
    return Int128{4} * std::abs(offset) < numerator_;
  }
  /// Makes values with that offset the ones that are on the grid.
  void shift_grid(std::int64_t offset);
  void tolerate_jitter() {
    has_jitter_ = true;
    near_.remainder_on_grid = Near::kAnyRemainder;
  }

  /// How many steps a difference of two values is, or -1 if that is no whole number.
  std::int64_t whole_steps_in(std::uint64_t difference) const {
    if (numerator_ == denominator_) return static_cast<std::int64_t>(difference);
    const Int128 units = difference * denominator_;
    return units % numerator_ == 0 ? static_cast<std::int64_t>(units / numerator_) : -1;
  }
  /// How many steps `to` is ahead of `from`, the shorter way round, up to kFar.
  std::int64_t steps_between(Int128 from, Int128 to) const;
  /// Whether the axis wraps, and the value is fewer than `steps` from 0.
  bool is_near_zero(Int128 value, std::int64_t steps) const;

  Int128 index_of(std::int64_t position) const { return origin_ + position; }
  Int128 base() const { return base_; }

 private:
  std::int64_t position_exactly(Int128 value, std::int64_t near);
  std::int64_t work_out_offset(Int128 value, std::int64_t near);
  Int128 unwrap(Int128 value, std::int64_t near) const;
  Int128 shorter_way(Int128 difference) const;
  void anchor_at(Int128 value, std::int64_t position, Int128 remainder);

  Int128 numerator_ = 1;
  Int128 denominator_ = 1;
  Int128 modulus_ = 0;
  Int128 base_ = 0;
  Int128 origin_ = 0;  ///< The index of position 0.
  std::int64_t unambiguous_ = 0;
  bool has_jitter_ = false;
  Near near_;
};

}  // namespace gpuwire::detail
