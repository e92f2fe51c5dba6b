#include "packet/frame_builder.h"

#include <cstring>

namespace gpuwire::detail {
namespace {

void store_be16(std::byte* at, std::uint32_t value) {
  at[0] = static_cast<std::byte>(value >> 8);
  at[1] = static_cast<std::byte>(value);
}

void store_be32(std::byte* at, std::uint32_t value) {
  store_be16(at, value >> 16);
  store_be16(at + 2, value);
}

}  // namespace

void write_headers(const UdpFrame& frame, std::byte* to) {
  constexpr std::uint32_t kTimeToLive = 64;
  std::memset(to, 0, kPlainHeaderBytes);
  std::memcpy(to, frame.eth_dst.data(), frame.eth_dst.size());
  std::memcpy(to + 6, frame.eth_src.data(), frame.eth_src.size());
  store_be16(to + 12, kEtherIpv4);

  std::byte* ip = to + kEthernetBytes;
  store_be16(ip, 0x4500);
  store_be16(ip + 2, frame.size - kEthernetBytes);
  store_be16(ip + 8, kTimeToLive << 8 | kProtocolUdp);
  store_be32(ip + 12, frame.ip_src);
  store_be32(ip + 16, frame.ip_dst);
  update_ipv4_checksum(to);

  write_ports(to, frame.src_port, frame.dst_port);
  store_be16(ip + kIpv4Bytes + 4, frame.size - kEthernetBytes - kIpv4Bytes);
}

void write_ports(std::byte* frame, std::uint16_t src_port, std::uint16_t dst_port) {
  store_be16(frame + kEthernetBytes + kIpv4Bytes, src_port);
  store_be16(frame + kEthernetBytes + kIpv4Bytes + 2, dst_port);
}

void update_ipv4_checksum(std::byte* frame) {
  std::byte* ip = frame + kEthernetBytes;
  store_be16(ip + 10, 0);
  std::uint32_t sum = 0;
  for (std::uint32_t i = 0; i < kIpv4Bytes; i += 2) sum += load_be16(ip + i);
  sum = (sum & 0xffff) + (sum >> 16);
  store_be16(ip + 10, ~(sum + (sum >> 16)));
}

}  // namespace gpuwire::detail
