#pragma once

// What follows from a stage's method.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/export.h"
#include "config/sample_types.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

constexpr std::size_t kMaxAxes = 8;
constexpr std::size_t kMaxAxisFields = 16;

/// `counter` stands for seq_packets_per_batch and seq_batch_number.
enum class MethodKind {
  counter,
  byte_offset,
  axes,
  decoder,
  oran,
  vita49,
  vdif,
  spead,
  rtp,
  rfc4175,
  gvsp
};

constexpr auto names_of(MethodKind) {
  return std::array{"counter", "byte_offset", "axes", "decoder", "oran", "vita49",
                    "vdif",    "spead",       "rtp",  "rfc4175", "gvsp"};
}

GPUWIRE_TOOLS_API MethodKind kind_of(const ReorderMethod& method);

/// Whether the packet's header says where its samples start.
inline bool finds_samples_itself(const ReorderMethod& method) {
  return kind_of(method) > MethodKind::axes;
}

/// Whether the stream can say what type its samples are.
inline bool gives_sample_type(MethodKind kind) {
  return kind == MethodKind::vdif || kind == MethodKind::vita49;
}

/// The axes that the config lists: those of `axes` or of `spead`.
inline const std::vector<AxisConfig>& listed_axes(const ReorderMethod& method) {
  return method.spead ? method.spead->axes : method.axes;
}

struct BatchAxis {
  std::string name;
  std::uint64_t length = 0;
  // What packets have on an axis after time: the values listed, or else `base` and its steps.
  std::vector<std::uint64_t> values{};
  std::uint64_t base = 0;
  Ratio step{};

  std::uint64_t value_at(std::uint64_t index) const {
    return values.empty() ? base + index * step.numerator / step.denominator : values[index];
  }
};

/// A batch's axes, time first. For GigE Vision the length is the most packets that a frame may
/// have.
std::vector<BatchAxis> axes_of(const ReorderMethod& method);

/// Saturates at 2^32.
std::uint64_t slots_per_batch(const ReorderMethod& method);

/// The bytes of O-RAN's resource block of 12 subcarriers.
inline std::uint32_t resource_block_bytes(SampleType type) {
  return 3 * bits_of(type) + (kind_of(type) == SampleKind::block_floating ? 1 : 0);
}

/// The sample bytes of a slot, if the config gives them.
std::optional<std::uint32_t> slot_bytes_of(const ReorderConfig& config);

/// The bytes of a batch whose slots each get `slot_bytes` of samples from the wire.
std::uint64_t batch_bytes_of(const ReorderConfig& config, std::uint64_t slot_bytes);

inline double to_double(const Ratio& ratio) {
  return static_cast<double>(ratio.numerator) / static_cast<double>(ratio.denominator);
}

/// The field's modulus less one.
inline std::uint64_t highest_value(const BitField& field) {
  return field.modulus ? *field.modulus - 1 : UINT64_MAX >> (64 - field.bit_width);
}

/// Where the time axis wraps, or 0 if it never does.
AxisValue modulus_of(const AxisConfig& time);

/// The lowest byte offset that a stage reads.
std::uint32_t lowest_offset(const ReorderConfig& config);

/// Whether the stage's offsets count from the UDP payload.
inline bool counts_from_udp_payload(const ReorderConfig& config) {
  return config.offset_base == OffsetBase::udp_payload || kind_of(config.method) > MethodKind::oran;
}

/// How many time indices pass before the sender's counter repeats, or 0 if it never does.
double counter_cycle(const ReorderConfig& config);

/// Gives the byte order and the bit order that are not set the protocol's own.
void fill_sample_order(MethodKind kind, DataTypes& types);

/// About how many bytes of samples arrive in a second, if the config says.
std::optional<double> bytes_per_second_of(const ReorderConfig& config);

/// Whether several packets fill one slot, each at its own offset.
bool fills_slots_in_pieces(const ReorderMethod& method);

}  // namespace gpuwire::detail
