#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/export.h"
#include "net/address.h"
#include "packet/view.h"

namespace gpuwire::detail {

struct UdpFrame {
  MacAddress eth_src{};
  MacAddress eth_dst{};
  std::uint32_t ip_src = 0;
  std::uint32_t ip_dst = 0;
  std::uint16_t src_port = 0;
  std::uint16_t dst_port = 0;
  std::uint32_t size = kPlainHeaderBytes;  ///< Of the whole frame.
};

/// Writes the Ethernet, IPv4 and UDP headers: kPlainHeaderBytes. The UDP checksum is "none".
GPUWIRE_TOOLS_API void write_headers(const UdpFrame& frame, std::byte* to);
/// Writes the first two of those, for another protocol.
void write_ip_headers(const UdpFrame& frame, std::uint32_t protocol, std::byte* to);
GPUWIRE_TOOLS_API void write_ports(std::byte* frame, std::uint16_t src_port,
                                   std::uint16_t dst_port);

constexpr std::size_t kMostSynthesizedHeaderBytes = kEthernetBytes + kIpv6Bytes + 20;
/// The longest payload that IP can carry behind such headers.
std::size_t longest_payload(const FlowKey& key);
/// Synthesizes the headers that a socket's payload arrived under, with good checksums and MAC
/// addresses of zeros. `ipv6` is as in PacketView, and `sequence` is for TCP. Returns their length.
GPUWIRE_TOOLS_API std::size_t synthesize_headers(const FlowKey& key, const std::byte* ipv6,
                                                 std::uint32_t sequence,
                                                 std::span<const std::byte> payload, std::byte* to);

}  // namespace gpuwire::detail
