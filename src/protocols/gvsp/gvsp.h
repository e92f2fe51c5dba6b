#pragma once

// GVSP, the GigE Vision Streaming Protocol.

#include "base/export.h"
#include "protocols/protocol.h"

namespace gpuwire::detail {

/// What a leader says of an image.
struct GvspImage {
  std::uint32_t pixel_format = 0;
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint64_t bytes = 0;  ///< With its padding.
  std::uint64_t timestamp = 0;
  bool has_chunks = false;  ///< Other data follows the image in its block.

  /// Empty if the image has padding, or no sample type describes its pixel format.
  GPUWIRE_TOOLS_API std::optional<SampleType> sample_type() const;
  bool is_like(const GvspImage& other) const {
    return pixel_format == other.pixel_format && width == other.width && height == other.height &&
           bytes == other.bytes && has_chunks == other.has_chunks;
  }
};

struct GvspHeader {
  static constexpr std::uint32_t kMostBytes = 56;  ///< With an image's leader.
  static constexpr std::uint32_t kLeader = 1;
  static constexpr std::uint32_t kTrailer = 2;
  static constexpr std::uint32_t kPayload = 3;

  bool is_error = false;
  bool has_extended_ids = false;
  std::uint32_t format = 0;
  std::uint64_t block_id = 0;
  std::uint32_t packet_id = 0;
  std::uint32_t payload_offset = 0;  ///< 0 if the packet is too short.
};

inline GvspHeader parse_gvsp(const std::byte* at, std::uint32_t size) {
  GvspHeader header;
  if (size < 8) return header;
  const std::uint32_t word = load_be32(at + 4);
  header.is_error = load8(at) >> 7 != 0;
  header.has_extended_ids = word >> 31 != 0;
  header.format = word >> 24 & 0x7f;
  if (header.has_extended_ids && size < 20) return header;
  header.block_id = header.has_extended_ids ? load_be64(at + 8) : load_be16(at + 2);
  header.packet_id = header.has_extended_ids ? load_be32(at + 16) : word & 0xffffff;
  header.payload_offset = header.has_extended_ids ? 20 : 8;
  return header;
}

/// Empty unless the packet is the leader of an image.
GPUWIRE_TOOLS_API std::optional<GvspImage> parse_gvsp_leader(const GvspHeader& header,
                                                             const std::byte* at,
                                                             std::uint32_t size);

std::unique_ptr<Protocol> make_gvsp_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_gvsp_writer(const SentStream& stream);

}  // namespace gpuwire::detail
