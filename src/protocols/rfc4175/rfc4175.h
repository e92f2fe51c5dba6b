#pragma once

// Uncompressed video over RTP (RFC 4175), as SMPTE ST 2110-20 sends it.

#include "protocols/rtp/rtp.h"

namespace gpuwire::detail {

/// The timestamp's ticks in a second.
constexpr std::int32_t kVideoClock = 90000;

/// A part of one line.
struct Rfc4175Segment {
  std::uint32_t bytes = 0;
  std::uint32_t line = 0;
  std::uint32_t pixel = 0;
  bool is_second_field = false;
};

/// The list of segments that starts a packet's payload.
class Rfc4175Payload {
 public:
  /// A packet whose list ends later than this is malformed.
  static constexpr std::uint32_t kMostHeaderBytes = 2048;

  Rfc4175Payload(const Datagram& datagram, const RtpHeader& header)
      : list_(datagram.header + header.payload_offset + kSequenceBytes) {
    const std::uint32_t end = header.payload_offset + header.payload_bytes;
    std::uint32_t at = header.payload_offset + kSequenceBytes;
    std::uint32_t count = 0;
    for (bool more = true; more; at += kEntryBytes, ++count) {
      if (at + kEntryBytes > std::min(end, kMostHeaderBytes)) return;
      pixel_bytes_ += load_be16(datagram.header + at);
      more = load8(datagram.header + at + 4) >> 7 != 0;
    }
    pixels_offset_ = at;
    if (at + pixel_bytes_ <= end) size_ = count;
    spare_bytes_ = end - at - pixel_bytes_;
  }

  /// 0 if the lengths do not fit the packet.
  std::uint32_t size() const { return size_; }
  Rfc4175Segment operator[](std::uint32_t index) const {
    const std::byte* const at = list_ + std::size_t{index} * kEntryBytes;
    return {load_be16(at), load_be16(at + 2) & 0x7fff, load_be16(at + 4) & 0x7fff,
            load8(at + 2) >> 7 != 0};
  }
  /// Valid unless size() is 0.
  std::uint32_t sequence_high() const { return load_be16(list_ - kSequenceBytes); }
  std::uint32_t pixels_offset() const { return pixels_offset_; }
  std::uint32_t pixel_bytes() const { return pixel_bytes_; }
  /// After the last segment. ST 2110-20 lets a frame's last packet be padded.
  std::uint32_t spare_bytes() const { return spare_bytes_; }

 private:
  /// The high half of an extended sequence number, which some senders leave at zero.
  static constexpr std::uint32_t kSequenceBytes = 2;
  static constexpr std::uint32_t kEntryBytes = 6;

  const std::byte* list_;
  std::uint32_t size_ = 0;
  std::uint32_t pixels_offset_ = 0;
  std::uint32_t pixel_bytes_ = 0;
  std::uint32_t spare_bytes_ = 0;
};

std::unique_ptr<Protocol> make_rfc4175_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_rfc4175_writer(const SentStream& stream);

}  // namespace gpuwire::detail
