#include "packet/frame_builder.h"

#include <cstring>

#include "packet/checksum.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kTimeToLive = 64;
constexpr std::uint32_t kTcpBytes = 20;

std::uint32_t transport_bytes(const FlowKey& key) {
  return key.protocol == kProtocolTcp ? kTcpBytes : kUdpBytes;
}

}  // namespace

void write_ip_headers(const UdpFrame& frame, std::uint32_t protocol, std::byte* to) {
  std::memset(to, 0, kEthernetBytes + kIpv4Bytes);
  std::memcpy(to, frame.eth_dst.data(), kMacBytes);
  std::memcpy(to + kMacBytes, frame.eth_src.data(), kMacBytes);
  store_be16(to + 2 * kMacBytes, kEtherIpv4);

  std::byte* ip = to + kEthernetBytes;
  store_be16(ip, 0x4500);
  store_be16(ip + 2, frame.size - kEthernetBytes);
  store_be16(ip + 8, kTimeToLive << 8 | protocol);
  store_be32(ip + 12, frame.ip_src);
  store_be32(ip + 16, frame.ip_dst);
  fill_ipv4_checksum(ip);
}

void write_headers(const UdpFrame& frame, std::byte* to) {
  write_ip_headers(frame, kProtocolUdp, to);
  write_ports(to, frame.src_port, frame.dst_port);
  store_be32(to + kEthernetBytes + kIpv4Bytes + 4, (frame.size - kEthernetBytes - kIpv4Bytes)
                                                       << 16);
}

void write_ports(std::byte* frame, std::uint16_t src_port, std::uint16_t dst_port) {
  store_be16(frame + kEthernetBytes + kIpv4Bytes, src_port);
  store_be16(frame + kEthernetBytes + kIpv4Bytes + 2, dst_port);
}

std::size_t longest_payload(const FlowKey& key) {
  return UINT16_MAX - transport_bytes(key) - (key.ether_type == kEtherIpv6 ? 0 : kIpv4Bytes);
}

std::size_t synthesize_headers(const FlowKey& key, const std::byte* ipv6, std::uint32_t sequence,
                               std::span<const std::byte> payload, std::byte* to) {
  const bool tcp = key.protocol == kProtocolTcp;
  const std::uint32_t protocol = tcp ? kProtocolTcp : kProtocolUdp;
  const auto length = static_cast<std::uint32_t>(transport_bytes(key) + payload.size());
  std::memset(to, 0, kMostSynthesizedHeaderBytes);
  std::byte* ip = to + kEthernetBytes;
  std::span<std::byte> addresses(ip + 12, 8);
  if (key.ether_type == kEtherIpv6) {
    store_be32(ip - 2, kEtherIpv6 << 16 | 0x6000);
    store_be32(ip + 4, length << 16 | protocol << 8 | kTimeToLive);
    addresses = {ip + 8, kIpv6AddressesBytes};
    if (ipv6 != nullptr) std::memcpy(addresses.data(), ipv6, addresses.size());
  } else {
    write_ip_headers(
        {.ip_src = key.ip_src, .ip_dst = key.ip_dst, .size = kEthernetBytes + kIpv4Bytes + length},
        protocol, to);
  }

  const std::span<std::byte> header(addresses.data() + addresses.size(), transport_bytes(key));
  store_be32(header.data(), std::uint32_t{key.src_port} << 16 | key.dst_port);
  store_be32(&header[4], tcp ? sequence : length << 16);
  if (tcp) store_be32(&header[12], 0x5018ffff);  // Five words; PSH and ACK; the widest window.
  const std::uint32_t sum =
      add_words(payload, add_words(header, pseudo_header_sum(addresses, protocol, length)));
  store_be16(&header[tcp ? 16 : 6], tcp ? ~sum : finish_checksum(sum));
  return header.data() + header.size() - to;
}

}  // namespace gpuwire::detail
