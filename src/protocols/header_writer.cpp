#include "protocols/header_writer.h"

#include <fmt/core.h>

#include "config/names.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

/// For a stream that announces its type. Without a key, it is one that loses nothing.
SampleType choose_wire_type(const ReorderConfig& stage, const Method& method) {
  if (stage.send.type) return *stage.send.type;
  if (method.complete_types != nullptr) {
    throw Error(
        Layer::config,
        fmt::format("reorder '{}' does not say how many bits a sample has on the wire", stage.name),
        "Give it `send: {type: uint2}`, or another width.");
  }
  const SampleType output = stage.data_types->output_type;
  return is_input_type(output) ? output : SampleType::fp32;
}

}  // namespace

SentStream::SentStream(ReorderConfig config, bool is_complex)
    : stage(std::move(config)), method(&method_of(stage)), types(stage.data_types) {
  const SendConfig& send = stage.send;
  is_complex |= send.complex || (types && types->complex);
  const Endianness usual = method->endianness.value_or(Endianness::host);
  if (types) {
    const Endianness endianness =
        types->endianness.is_set() ? Endianness(types->endianness) : usual;
    const bool learns = types->input_from_header;
    wire_type = {learns ? choose_wire_type(stage, *method) : types->input_type, is_complex,
                 learns && method->endianness ? usual : endianness};
    if (learns) types = with_input(*types, *wire_type);
    if (method->complete_types != nullptr) method->complete_types(*types);
  } else if (send.type) {
    wire_type = {*send.type, is_complex, usual};
  }

  const StreamFormat format = make_format(stage);
  axes = format.axes;
  time_axis = format.time_axis;
  grid = format.grid;
  message_bytes = format.slot_bytes;
  is_one_packet = shape_of(stage).fill == SlotFill::packet;
  description = {.sample_rate = send.sample_rate,
                 .frequency = send.frequency,
                 .bandwidth = send.bandwidth,
                 .pixel_format = send.pixel_format};
  if (format.frame_rows != 0) description.height = format.frame_rows;
  if (format.fill != SlotFill::frame && !method->packets_span_slots) return;

  const BatchAxis last = shape_of(stage).axes.back();
  if (axes.back().name != last.name) {
    throw Error(Layer::config,
                fmt::format("reorder '{}' has an order in which '{}' is not last, so it cannot be "
                            "sent",
                            stage.name, last.name),
                "Move that axis to the end.");
  }
  axes.pop_back();
  grid.cells /= last.length;
  grid.inner_cells /= last.length;
  slot_bytes = method->packets_span_slots ? format.slot_bytes : 0;
  message_bytes = method->packets_span_slots ? format.slot_bytes * last.length : format.frame_bytes;
}

double SentStream::samples_in_message() const {
  if (!wire_type) return 0;
  const DataTypes layout = types.value_or(DataTypes{wire_type->type});
  return static_cast<double>(samples_in(layout, message_bytes)) / (wire_type->is_complex ? 2 : 1) /
         stage.send.channels;
}

std::optional<double> SentStream::sample_rate() const {
  const double configured = shape_of(stage).samples_per_second;
  return configured != 0 ? configured : description.sample_rate;
}

double SentStream::indices_per_second() const {
  if (const double own = shape_of(stage).indices_per_second; own != 0) return own;
  if (sample_rate() && samples_in_message() != 0) return *sample_rate() / samples_in_message();
  return stage.send.indices_per_second.value_or(0);
}

std::uint64_t SentStream::position_on(std::size_t axis, std::uint32_t cell) const {
  for (std::size_t later = axis + 1; later < axes.size(); ++later)
    cell /= later != time_axis ? axes[later].length : 1;
  return cell % axes[axis].length;
}

}  // namespace gpuwire::detail
