#pragma once

// VITA 49 (VRT), and DIFI, which is a profile of it.

#include "protocols/protocol.h"

namespace gpuwire::detail {

constexpr std::uint32_t kDifiOui = 0x6a621e;

struct Vita49Header {
  enum class Seconds { none, utc, gps, other };
  enum class Fraction { none, samples, picoseconds, free_running };
  static constexpr std::uint32_t kMostBytes = 28;
  static constexpr std::uint32_t kContextType = 4;
  static constexpr std::int64_t kPicoseconds = 1'000'000'000'000;  ///< In a second.

  std::uint32_t type = 0;
  std::uint32_t count = 0;
  std::uint32_t packet_bytes = 0;  ///< As the header gives it.
  std::uint32_t stream_id = 0;
  bool is_difi = false;
  Seconds seconds_kind = Seconds::none;
  Fraction fraction_kind = Fraction::none;
  std::uint32_t seconds = 0;
  std::uint64_t fraction = 0;
  std::uint32_t payload_offset = 0;
  std::uint32_t payload_bytes = 0;
  bool has_trailer = false;
  bool is_valid = false;

  bool has_samples() const { return type <= 1; }
  bool has_extension_data() const { return type == 2 || type == 3; }
};

inline Vita49Header parse_vita49(const std::byte* at, std::uint32_t size) {
  Vita49Header header;
  if (size < 4) return header;
  const std::uint32_t first = load_be32(at);
  header.type = first >> 28;
  header.seconds_kind = static_cast<Vita49Header::Seconds>(first >> 22 & 3);
  header.fraction_kind = static_cast<Vita49Header::Fraction>(first >> 20 & 3);
  header.count = first >> 16 & 15;
  header.packet_bytes = (first & 0xffff) * 4;

  const std::uint32_t class_at = header.type == 0 || header.type == 2 ? 4 : 8;
  const std::uint32_t seconds_at = class_at + (first >> 27 & 1) * 8;
  const std::uint32_t fraction_at = seconds_at + ((first >> 22 & 3) != 0 ? 4 : 0);
  header.payload_offset = fraction_at + ((first >> 20 & 3) != 0 ? 8 : 0);
  header.has_trailer = header.type < Vita49Header::kContextType && (first >> 26 & 1) != 0;
  std::uint32_t after_payload = header.has_trailer ? 4 : 0;
  if (header.type > 7 || header.packet_bytes != size || header.payload_offset > size) return header;

  if (class_at == 8) header.stream_id = load_be32(at + 4);
  if (seconds_at != class_at) {
    const std::uint32_t word = load_be32(at + class_at);
    header.is_difi = (word & 0xffffff) == kDifiOui;
    after_payload += (word >> 27) / 8;  // Bits that only pad the last word.
  }
  if (fraction_at != seconds_at) header.seconds = load_be32(at + seconds_at);
  if (header.payload_offset != fraction_at) header.fraction = load_be64(at + fraction_at);
  header.is_valid = header.payload_offset + after_payload <= size;
  if (header.is_valid) header.payload_bytes = size - header.payload_offset - after_payload;
  return header;
}

std::unique_ptr<Protocol> make_vita49_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_vita49_writer(const SentStream& stream);

}  // namespace gpuwire::detail
