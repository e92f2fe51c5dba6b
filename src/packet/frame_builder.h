#pragma once

#include <array>
#include <cstdint>

#include "config/address.h"
#include "packet/frame.h"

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
void write_headers(const UdpFrame& frame, std::byte* to);
void write_ports(std::byte* frame, std::uint16_t src_port, std::uint16_t dst_port);
/// Call after changing the IPv4 header.
void update_ipv4_checksum(std::byte* frame);

}  // namespace gpuwire::detail
