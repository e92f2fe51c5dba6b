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

StreamFormat make_format(const ReorderConfig& config) {
  const ReorderMethod& method = config.method;
  StreamFormat format{.method = kind_of(method),
                      .axes = axes_of(method),
                      .types = config.data_types,
                      .slot_bytes = slot_bytes_of(config).value_or(0),
                      .kept_header_bytes = config.keep_header_bytes};
  if (const std::vector<AxisConfig>& axes = listed_axes(method); !axes.empty()) {
    format.time = scale_of(axes[0]);
    if (const std::optional<Ratio>& rate = axes[0].rate)
      format.indices_per_second = to_double(*rate) / to_double(axes[0].step);
  }
  format.time.counter_cycle = counter_cycle(config);
  format.cells_are_sources = !method.gvsp && !method.rfc4175 && !method.oran;
  format.ids_continue = format.method == MethodKind::counter;
  format.is_one_run = method.vita49 || method.byte_offset;
  if (fills_slots_in_pieces(method) || format.is_one_run) format.fill = SlotFill::pieces;
  if (method.gvsp) {
    format.fill = SlotFill::frame;
    format.frame_bytes = method.gvsp->frame_bytes;
    format.frame_rows = method.gvsp->height.value_or(0);
  }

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
