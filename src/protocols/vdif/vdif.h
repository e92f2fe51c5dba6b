#pragma once

// VDIF, the VLBI Data Interchange Format.

#include <chrono>

#include "protocols/protocol.h"

namespace gpuwire::detail {

struct VdifHeader {
  static constexpr std::uint32_t kMostBytes = 40;

  bool has_serial_number = false;
  bool is_invalid = false;  ///< The sender says that the frame, or a channel of it, holds no data.
  std::uint32_t seconds = 0;
  std::uint32_t epoch = 0;  ///< Half years since 2000.
  std::uint32_t frame = 0;  ///< Within the second.
  std::uint32_t frame_bytes = 0;
  std::uint32_t channels = 0;
  std::uint32_t bits = 0;
  bool is_complex = false;
  std::uint32_t thread = 0;
  std::uint32_t station = 0;
  std::uint32_t extension = 0;  ///< The first word that a legacy header lacks.
  std::uint32_t payload_offset = 0;
  bool fits = false;  ///< Its length is the packet's.

  bool is_from_mark5b() const { return extension >> 24 == 0xab; }
  bool has_samples_like(const VdifHeader& other) const {
    return bits == other.bits && is_complex == other.is_complex && channels == other.channels;
  }
  /// In each channel of a frame that fits. No sample lies across two words.
  double samples() const {
    const std::uint32_t sample_bits = bits * (is_complex ? 2 : 1);
    const double words = (frame_bytes - (payload_offset - (has_serial_number ? 8 : 0))) / 4.0;
    const std::uint32_t in_word = 32 / sample_bits;
    return words * (in_word != 0 ? in_word : 0.5) / channels;
  }
};

/// The VDIF transport protocol, VTP, puts a serial number of 8 bytes before the frame. Unless
/// `has_serial_number` is known, the frame's length decides.
inline VdifHeader parse_vdif(const std::byte* at, std::uint32_t size,
                             std::optional<bool> has_serial_number = std::nullopt) {
  const auto length_at = [&](std::uint32_t start) {
    return (load_le32(at + start + 8) & 0xffffff) * 8;
  };
  VdifHeader header;
  if (size < 16) return header;
  header.has_serial_number =
      size >= 24 && (has_serial_number ? *has_serial_number : length_at(8) == size - 8);
  const std::uint32_t start = header.has_serial_number ? 8 : 0;
  const auto word = [&](std::uint32_t index) {
    return load_le32(at + start + std::size_t{4} * index);
  };
  const bool is_legacy = (word(0) >> 30 & 1) != 0;
  header.is_invalid = word(0) >> 31 != 0;
  header.seconds = word(0) & 0x3fffffff;
  header.epoch = word(1) >> 24 & 63;
  header.frame = word(1) & 0xffffff;
  header.frame_bytes = length_at(start);
  header.channels = 1U << (word(2) >> 24 & 31);
  header.is_complex = word(3) >> 31 != 0;
  header.bits = (word(3) >> 26 & 31) + 1;
  header.thread = word(3) >> 16 & 1023;
  header.station = word(3) & 0xffff;
  header.payload_offset = start + (is_legacy ? 16 : 32);
  header.fits = start + header.frame_bytes == size && header.payload_offset <= size;
  if (!header.fits || is_legacy) return header;
  header.extension = word(4);
  // Version 4 has a bit for each channel, which says whether it is valid.
  if (const std::uint32_t bits = header.extension >> 16 & 0xff;
      header.extension >> 24 == 4 && bits - 1 < 64) {
    const std::uint64_t mask = word(6) | std::uint64_t{word(7)} << 32;
    header.is_invalid |= ~mask << (64 - bits) != 0;
  }
  return header;
}

inline std::int64_t unix_time_of_epoch(std::uint32_t half_years) {
  namespace time = std::chrono;
  const time::sys_days day = time::year(2000 + static_cast<int>(half_years / 2)) /
                             (half_years % 2 == 0 ? time::January : time::July) / 1;
  return time::sys_seconds(day).time_since_epoch().count();
}

/// Samples are offset binary. As floats they get the values that baseband and mark5access give
/// them, which have about the same spread at every width.
void set_vdif_levels(DataTypes& types, bool is_from_mark5b);

std::unique_ptr<Protocol> make_vdif_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_vdif_writer(const SentStream& stream);

}  // namespace gpuwire::detail
