#include "reorder/time_axis.h"

#include <algorithm>

namespace gpuwire::detail {
namespace {

std::int64_t limited(Int128 steps) {
  return static_cast<std::int64_t>(std::clamp<Int128>(steps, -TimeAxis::kFar, TimeAxis::kFar));
}

}  // namespace

std::int64_t TimeAxis::start(const TimeScale& scale, std::uint32_t rows, Int128 value) {
  numerator_ = scale.step_numerator;
  denominator_ = scale.step_denominator;
  modulus_ = scale.modulus;
  const Int128 whole_steps = floor_div(value * denominator_, numerator_);
  base_ = scale.base.value_or(
      value - floor_div(2 * whole_steps * numerator_ + denominator_, 2 * denominator_));
  const Int128 index = floor_div(2 * (value - base_) * denominator_ + numerator_, 2 * numerator_);
  origin_ = floor_div(index, rows) * rows;
  // Rounding may put a value's position half a step from the value itself.
  const bool rounds = numerator_ != denominator_;
  unambiguous_ =
      modulus_ == 0 ? kFar : limited(modulus_ * denominator_ / numerator_ / 2 - (rounds ? 1 : 0));
  near_.value_range = 0;
  const bool checks_grid = scale.checks_grid && !has_jitter_ && denominator_ == 1 && rounds &&
                           numerator_ < Int128{1} << 58;
  near_.remainder_on_grid =
      checks_grid ? static_cast<std::uint64_t>(numerator_) : Near::kAnyRemainder;
  return static_cast<std::int64_t>(index - origin_);
}

Int128 TimeAxis::shorter_way(Int128 difference) const {
  if (modulus_ == 0) return difference;
  const Int128 ahead = difference - floor_div(difference, modulus_) * modulus_;
  return 2 * ahead <= modulus_ ? ahead : ahead - modulus_;
}

Int128 TimeAxis::unwrap(Int128 value, std::int64_t near) const {
  const Int128 near_value = base_ + floor_div(index_of(near) * numerator_, denominator_);
  return near_value + shorter_way(value - near_value);
}

std::int64_t TimeAxis::work_out_offset(Int128 value, std::int64_t near) {
  const Int128 halves = 2 * (unwrap(value, near) - base_) + numerator_;
  const Int128 remainder = halves - floor_div(halves, 2 * numerator_) * 2 * numerator_;
  const auto offset = static_cast<std::int64_t>((remainder - near_.remainder_on_grid) / 2);
  if (std::abs(offset) != 1) return offset;
  tolerate_jitter();  // The sender rounds its timestamps.
  return 0;
}

void TimeAxis::shift_grid(std::int64_t offset) {
  if (near_.remainder_on_grid != Near::kAnyRemainder) near_.remainder_on_grid += 2 * offset;
}

std::int64_t TimeAxis::position_exactly(Int128 value, std::int64_t near) {
  const Int128 unwrapped = unwrap(value, near);
  // In halves of the step's denominator, so that rounding to the nearest is rounding down.
  const Int128 halves = 2 * (unwrapped - base_) * denominator_ + numerator_;
  const Int128 index = floor_div(halves, 2 * numerator_);
  const std::int64_t steps = limited(index - index_of(near));
  if (std::abs(steps) < kFar) anchor_at(value, near + steps, halves - index * 2 * numerator_);
  return near + steps;
}

void TimeAxis::anchor_at(Int128 value, std::int64_t position, Int128 remainder) {
  constexpr Int128 kRoom = Int128{1} << 58;
  // The range reaches as far below the anchor as above, and starts `steps` whole steps down.
  const Int128 steps = kRoom / std::max(numerator_, denominator_);
  const Int128 reach = steps * numerator_ / denominator_;
  const bool rounds = numerator_ != denominator_;
  near_.lowest_value = value - reach;
  near_.value_range = static_cast<std::uint64_t>(2 * reach);
  near_.lowest_position = position - static_cast<std::int64_t>(steps);
  near_.multiplier = static_cast<std::uint64_t>(2 * denominator_);
  near_.addend =
      static_cast<std::uint64_t>(remainder + 2 * (steps * numerator_ - reach * denominator_));
  near_.divisor = rounds ? static_cast<std::uint64_t>(2 * numerator_) : 1;
}

std::int64_t TimeAxis::steps_between(Int128 from, Int128 to) const {
  return limited(floor_div(2 * shorter_way(to - from) * denominator_ + numerator_, 2 * numerator_));
}

bool TimeAxis::is_near_zero(Int128 value, std::int64_t steps) const {
  return modulus_ != 0 && value * denominator_ < steps * numerator_;
}

}  // namespace gpuwire::detail
