#pragma once

// The part of a packet that a stage's offsets count in. The host and kernels share this code.

#include <cstdint>

#include "gpuwire/packet.h"
#include "packet/frame.h"

namespace gpuwire::detail {

/// A protocol may ask for more of the header of a shorter packet than of the others.
constexpr std::uint32_t kLongPacketBytes = 512;

/// A packet as a decoder sees it. Its header and its samples may be in different memory.
struct Datagram {
  const std::byte* data = nullptr;  ///< Where the mover reads it. Null for a damaged packet.
  /// Its first bytes where the host can read them: as many as the decoder asked for.
  const std::byte* header = nullptr;
  std::uint32_t size = 0;
  /// The offset of data[0]: 42 where offsets count from a frame that the packet does not have.
  std::uint8_t first_offset = 0;
  /// So many first bytes are only at `header`, and must be copied to `data` before samples are
  /// read.
  std::uint16_t bytes_in_head = 0;
  std::int64_t arrival_ns = 0;
  const std::byte* kept_header = nullptr;  ///< For keep_header_bytes.
  std::uint32_t copied_last_word = 0;      ///< If `header` is a copy.

  /// Big-endian. The datagram must have four bytes.
  std::uint32_t last_word() const {
    return header == data ? load_be32(data + size - 4) : copied_last_word;
  }
};

/// The UDP payload, or without `from_udp_payload` the frame up to the end of that payload.
GPUWIRE_HD inline Datagram find_datagram(const Packet& packet, bool from_udp_payload) {
  std::uint32_t start = 0;
  std::uint32_t end = packet.size;
  std::uint8_t first_offset = 0;
  if (packet.framing == Framing::ethernet) {
    const Layers layers = parse_ethernet(packet.data, packet.size);
    if (layers.is_ip() || from_udp_payload || layers.ether_type == 0) {
      if (layers.payload_end == 0) return {};
      end = layers.payload_end;
    }
    if (from_udp_payload) start = layers.payload;
  } else if (packet.framing != Framing::udp_payload) {
    return {};
  } else if (!from_udp_payload) {
    first_offset = kPlainHeaderBytes;
  }
  return {packet.data + start, packet.data + start, end - start, first_offset};
}

}  // namespace gpuwire::detail
