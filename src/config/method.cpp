#include "config/method.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace gpuwire::detail {

std::uint32_t ExampleStream::fit_to_rows(std::uint32_t packets_per_row) {
  const std::uint32_t rows = std::max(packets_per_batch / packets_per_row, 1U);
  packets_per_batch = rows * packets_per_row;
  return rows;
}

std::vector<std::uint64_t> ExampleStream::source_ids() const {
  std::vector<std::uint64_t> ids(sources > 1 ? sources : 0);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

const Method& method_of(const ReorderConfig& stage) {
  const std::span<const Method* const> methods = all_methods();
  const auto chosen = std::ranges::find_if(
      methods, [&](const Method* method) { return method->is_chosen(stage.method); });
  return chosen != methods.end() ? **chosen : *methods.front();
}

MethodShape shape_of(const ReorderConfig& stage) {
  MethodShape shape = method_of(stage).shape(stage);
  if (!shape.slot_bytes) shape.slot_bytes = stage.packet_size;
  return shape;
}

Spreading Spreading::by_counter(BitField counter) {
  const std::uint32_t dropped = std::min(6U, counter.bit_width - std::min(counter.bit_width, 4U));
  counter.bit_width -= dropped;
  if (counter.byte_order == ByteOrder::little) counter.bit_offset += dropped;
  return {{{counter}}};
}

Spreading Spreading::by_time(const std::vector<AxisField>& fields) {
  if (fields.empty()) return {};
  return {{{std::ranges::min(fields, {}, &AxisField::times).field}}, true};
}

Spreading Spreading::by_source(const Field& id, std::size_t sources, const ReorderConfig& stage) {
  // A second flow may be silent, and the stage would keep waiting for its queues.
  if (sources > 1 || stage.flow_ids.size() > 1 || !stage.other_interfaces.empty()) return {{id}};
  return {.fields = {}, .is_random = true};
}

MethodShape shape_of_axes(const std::vector<AxisConfig>& axes) {
  MethodShape shape;
  for (const AxisConfig& axis : axes) {
    shape.axes.push_back({axis.name,
                          shape.axes.empty()    ? axis.per_batch
                          : axis.values.empty() ? axis.count
                                                : axis.values.size(),
                          axis.values, static_cast<std::uint64_t>(axis.base.value_or(0)),
                          axis.step});
    for (const AxisField& part : axis.fields) shape.fields.push_back(part.field);
  }
  if (axes.empty()) return shape;
  const AxisConfig& time = axes.front();
  shape.time_axis = &time;
  shape.counter_cycle = static_cast<double>(modulus_of(time)) / to_double(time.step);
  if (time.rate) shape.indices_per_second = to_double(*time.rate) / to_double(time.step);
  return shape;
}

std::vector<BatchAxis> axes_with_ids(std::uint64_t per_batch, const char* name,
                                     const std::vector<std::uint64_t>& ids) {
  if (ids.empty()) return {{"time", per_batch}};
  return {{"time", per_batch}, {name, ids.size(), ids}};
}

void name_axes(std::vector<AxisConfig>& axes) {
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].name.empty()) axes[i].name = i == 0 ? "time" : fmt::format("axis{}", i);
  }
}

std::uint64_t slots_per_batch(const ReorderConfig& stage) {
  constexpr std::uint64_t kMost = std::uint64_t{1} << 32;
  std::uint64_t slots = 1;
  for (const BatchAxis& axis : shape_of(stage).axes)
    slots = std::min(kMost, slots * std::min(axis.length, kMost - 1));
  return slots;
}

std::uint64_t batch_bytes_of(const ReorderConfig& stage, std::uint64_t slot_bytes) {
  const MethodShape shape = shape_of(stage);
  if (shape.fill == SlotFill::frame) return output_bytes(stage.data_types, shape.frame_bytes);
  return output_bytes(stage.data_types, slot_bytes) * slots_per_batch(stage);
}

AxisValue modulus_of(const AxisConfig& time) {
  if (time.modulus) return *time.modulus;
  if (time.fields.size() != 1) return 0;
  return (AxisValue{highest_value(time.fields[0].field)} + 1) * time.fields[0].times;
}

std::uint32_t lowest_offset(const ReorderConfig& stage) {
  if (method_of(stage).finds_samples) return 0;
  std::uint32_t lowest = stage.payload_byte_offset;
  for (const BitField& field : shape_of(stage).fields)
    lowest = std::min(lowest, field.bit_offset / 8);
  return lowest;
}

std::uint64_t history_batches_of(const ReorderConfig& stage) {
  if (stage.history_batches != 0 || stage.history == 0) return stage.history_batches;
  const MethodShape shape = shape_of(stage);
  double rate = shape.indices_per_second;
  const std::optional<DataTypes>& types = stage.data_types;
  if (rate == 0 && shape.slot_bytes && types && !types->input_from_header) {
    const auto samples = static_cast<double>(samples_in(types, *shape.slot_bytes));
    rate = shape.samples_per_second * (types->complex ? 2 : 1) / std::max(samples, 1.0);
  }
  const double batches =
      std::ceil(stage.history * rate / static_cast<double>(shape.axes[0].length));
  return rate != 0 ? static_cast<std::uint64_t>(std::min(batches, 0x1p40)) + 1 : 0;
}

double bytes_per_second_of(const ReorderConfig& stage) {
  constexpr std::uint32_t kUsualPacketBytes = 8192;
  const MethodShape shape = shape_of(stage);
  double cells = 1;
  for (std::size_t i = 1; i < shape.axes.size(); ++i)
    cells *= static_cast<double>(shape.axes[i].length);
  if (shape.samples_per_second == 0 || !stage.data_types)
    return cells * shape.slot_bytes.value_or(kUsualPacketBytes) * shape.indices_per_second;
  const DataTypes& types = *stage.data_types;
  return cells * shape.samples_per_second * bits_of(types.input_type) / 8 *
         (has_pairs(types) ? 2 : 1);
}

}  // namespace gpuwire::detail
