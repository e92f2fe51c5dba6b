#pragma once

#include "packet/view.h"
#include "protocols/datagram.h"

namespace gpuwire::detail {

/// As find_datagram(), from the headers that the engine has parsed.
inline Datagram datagram_of(const PacketView& view, bool from_udp_payload) {
  std::uint32_t start = 0;
  std::uint32_t end = view.packet.size;
  std::uint8_t first_offset = 0;
  if (view.packet.framing != Framing::ethernet) {
    if (view.packet.framing != Framing::udp_payload) return {};
    if (!from_udp_payload) first_offset = kPlainHeaderBytes;
  } else if (view.whole) {
    if (from_udp_payload) start = view.payload_offset;
    end = view.payload_offset + view.payload_size;
  } else if (const std::uint32_t type = view.key.ether_type;
             from_udp_payload || type == 0 || type == kEtherIpv4 || type == kEtherIpv6) {
    return {};
  }
  return {view.packet.data + start, view.header + start, end - start, first_offset};
}

}  // namespace gpuwire::detail
