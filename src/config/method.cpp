#include "config/method.h"

#include <algorithm>

#include "config/sample_types.h"
#include "gpuwire/decoder.h"

namespace gpuwire::detail {
namespace {

std::uint64_t packets_per_batch(const ReorderMethod& method) {
  if (!method.batch_number) return method.packets_per_batch;
  // (a + 1) ÷ (b + 1), where a + 1 may be 2^64.
  const std::uint64_t a = highest_value(method.sequence_number);
  const std::uint64_t b = highest_value(*method.batch_number);
  if (b >= a) return a == b ? 1 : 0;
  return (a - b) / (b + 1) + 1;
}

std::vector<BatchAxis> with_ids(std::uint64_t per_batch, const char* name,
                                const std::vector<std::uint64_t>& ids) {
  if (ids.empty()) return {{"time", per_batch}};
  return {{"time", per_batch}, {name, ids.size(), ids}};
}

}  // namespace

MethodKind kind_of(const ReorderMethod& method) {
  if (method.vita49) return MethodKind::vita49;
  if (method.vdif) return MethodKind::vdif;
  if (method.spead) return MethodKind::spead;
  if (method.rtp) return MethodKind::rtp;
  if (method.rfc4175) return MethodKind::rfc4175;
  if (method.gvsp) return MethodKind::gvsp;
  if (method.byte_offset) return MethodKind::byte_offset;
  if (method.oran) return MethodKind::oran;
  if (method.decoder) return MethodKind::decoder;
  return method.axes.empty() ? MethodKind::counter : MethodKind::axes;
}

std::vector<BatchAxis> axes_of(const ReorderMethod& method) {
  switch (kind_of(method)) {
    case MethodKind::counter:
      return {{"time", packets_per_batch(method)}};
    case MethodKind::vita49:
      return with_ids(method.vita49->packets_per_batch, "stream", method.vita49->stream_ids);
    case MethodKind::vdif:
      return with_ids(method.vdif->frames_per_batch, "thread", method.vdif->threads);
    case MethodKind::byte_offset: {
      const std::uint32_t bytes = method.byte_offset->batch_bytes;
      return {{"time", bytes / std::max(method.byte_offset->slot_bytes.value_or(bytes), 1U)}};
    }
    case MethodKind::oran: {
      std::vector<BatchAxis> axes =
          with_ids(method.oran->symbols_per_batch, "eaxc", method.oran->eaxc_ids);
      axes.push_back({"block", method.oran->resource_blocks});
      return axes;
    }
    case MethodKind::rtp:
      return {{"time", method.rtp->packets_per_batch}};
    case MethodKind::rfc4175:
      return {{"time", 1},
              {"line", method.rfc4175->line_pairs ? (method.rfc4175->height + 1) / 2
                                                  : method.rfc4175->height}};
    case MethodKind::gvsp: {
      // A camera's packets carry more than 256 bytes each.
      const std::uint32_t bytes = method.gvsp->frame_bytes;
      return {{"time", 1}, {"packet", std::min(bytes, std::max(bytes / 256 + 1, 4096U))}};
    }
    default:
      break;
  }
  std::vector<BatchAxis> axes;
  for (const AxisConfig& axis : listed_axes(method)) {
    axes.push_back({axis.name,
                    axes.empty()          ? axis.per_batch
                    : axis.values.empty() ? axis.count
                                          : axis.values.size(),
                    axis.values, static_cast<std::uint64_t>(axis.base.value_or(0)), axis.step});
  }
  return axes;
}

std::uint64_t slots_per_batch(const ReorderMethod& method) {
  constexpr std::uint64_t kMost = std::uint64_t{1} << 32;
  std::uint64_t slots = 1;
  for (const BatchAxis& axis : axes_of(method))
    slots = std::min(kMost, slots * std::min(axis.length, kMost - 1));
  return slots;
}

std::optional<std::uint32_t> slot_bytes_of(const ReorderConfig& config) {
  const ReorderMethod& method = config.method;
  if (method.byte_offset)
    return method.byte_offset->slot_bytes.value_or(method.byte_offset->batch_bytes);
  if (method.oran && config.data_types) return resource_block_bytes(config.data_types->input_type);
  if (method.spead) return method.spead->heap_bytes;
  if (method.rfc4175) return method.rfc4175->line_bytes;
  if (method.decoder && method.decoder->slot_bytes() != 0) return method.decoder->slot_bytes();
  return config.packet_size;
}

std::uint64_t batch_bytes_of(const ReorderConfig& config, std::uint64_t slot_bytes) {
  if (config.method.gvsp) return output_bytes(config.data_types, config.method.gvsp->frame_bytes);
  return output_bytes(config.data_types, slot_bytes) * slots_per_batch(config.method);
}

AxisValue modulus_of(const AxisConfig& time) {
  if (time.modulus) return *time.modulus;
  if (time.fields.size() != 1) return 0;
  return (AxisValue{highest_value(time.fields[0].field)} + 1) * time.fields[0].times;
}

std::uint32_t lowest_offset(const ReorderConfig& config) {
  const ReorderMethod& method = config.method;
  if (finds_samples_itself(method)) return 0;
  std::uint32_t lowest = config.payload_byte_offset;
  for (const AxisConfig& axis : method.axes) {
    for (const AxisField& part : axis.fields) lowest = std::min(lowest, part.field.bit_offset / 8);
  }
  if (method.byte_offset) {
    for (const AxisField& part : method.byte_offset->fields)
      lowest = std::min(lowest, part.field.bit_offset / 8);
  }
  if (kind_of(method) != MethodKind::counter) return lowest;
  return std::min({lowest, method.sequence_number.bit_offset / 8,
                   method.batch_number.value_or(method.sequence_number).bit_offset / 8});
}

double counter_cycle(const ReorderConfig& config) {
  const ReorderMethod& method = config.method;
  if (method.vita49) return 16;
  if (method.rtp || method.gvsp) return 65536;
  if (method.vdif || method.rfc4175 || method.byte_offset || method.oran) return 0;
  if (kind_of(method) == MethodKind::counter)
    return static_cast<double>(highest_value(method.sequence_number)) + 1;
  const AxisConfig& time = listed_axes(method).front();
  return static_cast<double>(modulus_of(time)) * static_cast<double>(time.step.denominator) /
         static_cast<double>(time.step.numerator);
}

void fill_sample_order(MethodKind kind, DataTypes& types) {
  using enum MethodKind;
  const bool is_big_endian = kind == vita49 || kind == rtp || kind == rfc4175 || kind == oran;
  if (!types.endianness.is_set())
    types.endianness = is_big_endian ? Endianness::network : Endianness::host;
  if (!types.bit_order.is_set())
    types.bit_order = kind == vdif || kind == gvsp ? BitOrder::lsb : BitOrder::msb;
}

std::optional<double> bytes_per_second_of(const ReorderConfig& config) {
  constexpr std::uint32_t kUsualPacketBytes = 8192;
  const ReorderMethod& method = config.method;
  double sources = 1;
  const std::vector<BatchAxis> axes = axes_of(method);
  for (std::size_t i = 1; i < axes.size(); ++i) sources *= static_cast<double>(axes[i].length);
  const double row_bytes = sources * slot_bytes_of(config).value_or(kUsualPacketBytes);
  if (method.vdif) return row_bytes * method.vdif->frames_per_second;
  if (method.rfc4175 && method.rfc4175->frame_rate)
    return row_bytes * to_double(*method.rfc4175->frame_rate);
  if (method.vita49 && method.vita49->sample_rate && config.data_types) {
    const DataTypes& types = *config.data_types;
    return sources * to_double(*method.vita49->sample_rate) * bits_of(types.input_type) / 8 *
           (has_pairs(types) ? 2 : 1);
  }
  const std::vector<AxisConfig>& listed = listed_axes(method);
  if (listed.empty() || !listed[0].rate) return std::nullopt;
  return row_bytes * to_double(*listed[0].rate) / to_double(listed[0].step);
}

bool fills_slots_in_pieces(const ReorderMethod& method) {
  return method.spead || method.rfc4175 || method.byte_offset || method.oran ||
         (method.decoder && method.decoder->slot_bytes() != 0);
}

}  // namespace gpuwire::detail
