#include "protocols/stream_format.h"

#include <algorithm>
#include <cmath>

#include "config/derived.h"

namespace gpuwire::detail {
namespace {

TimeScale scale_of(const AxisConfig& axis) {
  TimeScale scale{.step_numerator = axis.step.numerator,
                  .step_denominator = static_cast<std::int64_t>(axis.step.denominator),
                  .modulus = static_cast<Int128>(modulus_of(axis)),
                  .max_gap = static_cast<std::int64_t>(axis.max_gap),
                  .checks_grid = true,
                  .rate = axis.rate,
                  .epoch_ns = axis.epoch_ns};
  if (axis.base) scale.base = static_cast<Int128>(*axis.base);
  return scale;
}

}  // namespace

std::optional<std::int64_t> TimeScale::utc_ns(Int128 index, Int128 base_value) const {
  if (!rate || !epoch_ns) return std::nullopt;
  // The whole part is exact. What is left is so small that a long double keeps its nanoseconds.
  const Int128 units = base_value * step_denominator + index * step_numerator;
  const Int128 divisor = Int128{step_denominator} * rate->numerator;
  const Int128 whole = floor_div(units, divisor);
  const Int128 ns_each = Int128{rate->denominator} * 1'000'000'000;
  if (whole > INT64_MAX / ns_each || whole < INT64_MIN / ns_each) return std::nullopt;
  const long double rest = static_cast<long double>(units - whole * divisor) /
                           static_cast<long double>(divisor) * static_cast<long double>(ns_each);
  const Int128 ns = *epoch_ns + whole * ns_each + static_cast<Int128>(std::round(rest));
  if (ns > INT64_MAX || ns < INT64_MIN) return std::nullopt;
  return static_cast<std::int64_t>(ns);
}

std::uint32_t StreamFormat::samples_in(std::uint32_t bytes) const {
  return static_cast<std::uint32_t>(detail::samples_in(types, bytes) /
                                    (types && types->complex ? 2 : 1));
}

std::uint64_t StreamFormat::batch_bytes(std::uint32_t bytes) const {
  return fill == SlotFill::frame ? output_bytes(types, frame_bytes)
                                 : output_bytes(types, bytes) * grid.slots();
}

DataTypes with_input(DataTypes configured, const WireType& announced) {
  configured.input_type = announced.type;
  configured.complex |= announced.is_complex;
  configured.endianness = announced.endianness;
  configured.padded_words = announced.has_padded_words;
  if (configured.levels.size() != std::uint64_t{1} << bits_of(announced.type))
    configured.levels.clear();
  return configured;
}

StreamFormat make_format(const ReorderConfig& config) {
  const Method& method = method_of(config);
  const MethodShape shape = shape_of(config);
  StreamFormat format{.name = config.name,
                      .method = &method,
                      .time = shape.time_axis != nullptr ? scale_of(*shape.time_axis) : TimeScale{},
                      .axes = shape.axes,
                      .fill = method.is_one_run ? SlotFill::pieces : shape.fill,
                      .types = config.data_types,
                      .slot_bytes = shape.slot_bytes.value_or(0),
                      .frame_bytes = shape.frame_bytes,
                      .frame_rows = shape.frame_rows,
                      .kept_header_bytes = config.keep_header_bytes,
                      .indices_per_second = shape.indices_per_second};
  format.time.counter_cycle = shape.counter_cycle;

  const BatchAxis time = format.axes.front();
  const auto rank = [&](const BatchAxis& axis) {
    return std::find(config.order.begin(), config.order.end(), axis.name);
  };
  if (!config.order.empty()) {
    std::sort(format.axes.begin(), format.axes.end(),
              [&](const BatchAxis& a, const BatchAxis& b) { return rank(a) < rank(b); });
  }
  format.grid.rows = static_cast<std::uint32_t>(time.length);
  for (const BatchAxis& axis : format.axes) {
    const bool is_time = axis.name == time.name;
    if (is_time) format.time_axis = &axis - format.axes.data();
    format.grid.cells *= is_time ? 1 : axis.length;
    format.grid.inner_cells = is_time ? 1 : format.grid.inner_cells * axis.length;
  }
  return format;
}

}  // namespace gpuwire::detail
