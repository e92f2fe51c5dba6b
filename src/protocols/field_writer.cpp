#include "protocols/field_writer.h"

#include <cmath>

#include "config/derived.h"

namespace gpuwire::detail {

AxisValues::AxisValues(const SentStream& stream, const std::vector<AxisConfig>& axes)
    : time_(axes.front()),
      modulus_(static_cast<Int128>(modulus_of(time_))),
      base_(static_cast<Int128>(time_.base.value_or(0))),
      others_(axes.size() - 1) {
  for (std::uint32_t cell = 0; cell < stream.grid.cells; ++cell) {
    for (const AxisConfig& listed : std::span(axes).subspan(1)) {
      const BatchAxis* const axis = find_by(stream.axes, &BatchAxis::name, listed.name);
      values_.push_back(axis->value_at(stream.position_on(axis - stream.axes.data(), cell)));
    }
  }
}

std::optional<Int128> AxisValues::value_at(std::int64_t utc_ns) const {
  if (!time_.rate || !time_.epoch_ns) return std::nullopt;
  const Int128 divisor = Int128{time_.rate->denominator} * 1'000'000'000;
  return floor_div((Int128{utc_ns} - *time_.epoch_ns) * time_.rate->numerator + divisor / 2,
                   divisor);
}

std::optional<std::int64_t> AxisValues::index_at(std::int64_t utc_ns) const {
  std::optional<Int128> value = value_at(utc_ns);
  if (!value) return std::nullopt;
  if (modulus_ != 0) value = floor_mod(*value, modulus_);
  const Int128 units = *value - static_cast<Int128>(time_.base.value_or(0));
  return static_cast<std::int64_t>(floor_div(units * time_.step.denominator, time_.step.numerator));
}

void AxisValues::start(std::int64_t index, std::optional<std::int64_t> utc_ns) {
  const std::optional<Int128> value = utc_ns ? value_at(*utc_ns) : std::nullopt;
  if (!value) return;
  const auto rest = [&] {
    const Int128 ahead = *value - on_time(index);
    return modulus_ != 0 ? floor_mod(ahead + modulus_ / 2, modulus_) - modulus_ / 2 : ahead;
  };
  base_ = static_cast<Int128>(time_.base.value_or(0));
  shift_ = 0;
  const Int128 steps = rest() * time_.step.denominator / time_.step.numerator;
  if (steps != 0) shift_ = *index_at(*utc_ns) - index;
  if (!time_.base) base_ = std::max<Int128>(rest(), 0);
}

}  // namespace gpuwire::detail
