#pragma once

// RTP (RFC 3550).

#include "protocols/protocol.h"

namespace gpuwire::detail {

struct RtpHeader {
  /// As far as the length of an extension behind 15 CSRCs.
  static constexpr std::uint32_t kMostBytes = 76;

  bool is_valid = false;
  bool is_rtcp = false;
  bool marker = false;
  std::uint32_t payload_type = 0;
  std::uint32_t sequence = 0;
  std::uint32_t timestamp = 0;
  std::uint32_t ssrc = 0;
  std::uint32_t payload_offset = 0;
  std::uint32_t payload_bytes = 0;
  /// The high half of a 32-bit sequence number, which some payload formats add.
  std::optional<std::uint32_t> sequence_high{};
};

/// The first byte of a packet with no CSRCs, extension or padding.
constexpr std::uint32_t kPlainRtp = 0x80;
constexpr std::uint32_t kRtpFixedBytes = 12;
/// The first payload type that only an SDP file gives a meaning.
constexpr std::uint32_t kRtpDynamicType = 96;
/// The longest UDP payload that ST 2110 allows.
constexpr std::uint32_t kRtpUsualBytes = 1452;

/// Only the fields of the first kRtpFixedBytes, unchecked.
inline RtpHeader read_rtp_fields(const std::byte* at) {
  return {.marker = load8(at + 1) >> 7 != 0,
          .payload_type = load8(at + 1) & 0x7f,
          .sequence = load_be16(at + 2),
          .timestamp = load_be32(at + 4),
          .ssrc = load_be32(at + 8)};
}

inline RtpHeader parse_rtp(const Datagram& datagram) {
  const std::byte* const at = datagram.header;
  const std::uint32_t size = datagram.size;
  RtpHeader header;
  if (size < 8 || load8(at) >> 6 != 2) return header;
  // RTCP on the same port has these in place of the marker and payload type (RFC 5761).
  header.is_valid = header.is_rtcp = load8(at + 1) >= 192 && load8(at + 1) <= 223;
  if (header.is_rtcp || size < kRtpFixedBytes) return header;
  header = read_rtp_fields(at);
  std::uint32_t offset = kRtpFixedBytes + 4 * (load8(at) & 15);
  if ((load8(at) & 0x10) != 0)
    offset += offset + 4 <= size ? 4 + 4 * load_be16(at + offset + 2) : 4;
  const bool is_padded = (load8(at) & 0x20) != 0;
  const std::uint32_t padding = is_padded ? datagram.last_word() & 0xff : 0;
  header.is_valid = offset + padding <= size && is_padded == (padding != 0);
  header.payload_offset = offset;
  header.payload_bytes = header.is_valid ? size - offset - padding : 0;
  return header;
}

inline constexpr RejectReason kRtpInvalid{&ReorderCounters::malformed,
                                          "were malformed: they are not RTP version 2, or their "
                                          "headers and padding are longer than they are"};

std::unique_ptr<Protocol> make_rtp_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_rtp_writer(const SentStream& stream);

}  // namespace gpuwire::detail
