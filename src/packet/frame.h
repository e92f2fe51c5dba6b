#pragma once

// Finds the layers of a packet. The host and kernels share this code.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/host_device.h"

namespace gpuwire::detail {

constexpr std::uint32_t kEthernetBytes = 14;
constexpr std::uint32_t kIpv4Bytes = 20;
constexpr std::uint32_t kIpv6Bytes = 40;
constexpr std::uint32_t kUdpBytes = 8;
/// Where a UDP payload begins in a plain frame, and where a source without one counts it from.
constexpr std::uint32_t kPlainHeaderBytes = kEthernetBytes + kIpv4Bytes + kUdpBytes;
/// Parsing reads nothing past this offset.
constexpr std::uint32_t kMaxHeaderBytes = 256;

constexpr std::uint32_t kEtherIpv4 = 0x0800;
constexpr std::uint32_t kEtherIpv6 = 0x86dd;
constexpr std::uint32_t kEtherEcpri = 0xaefe;
constexpr std::uint32_t kProtocolTcp = 6;
constexpr std::uint32_t kProtocolUdp = 17;
constexpr std::uint32_t kMacBytes = 6;
constexpr std::uint32_t kVlanBytes = 4;

GPUWIRE_HD inline bool is_vlan(std::uint32_t ether_type) {
  return ether_type == 0x8100 || ether_type == 0x88a8 || ether_type == 0x9100;
}

GPUWIRE_HD inline std::uint32_t load8(const std::byte* at) {
  return static_cast<std::uint32_t>(*at);
}
GPUWIRE_HD inline std::uint32_t load_be16(const std::byte* at) {
  return load8(at) << 8 | load8(at + 1);
}
GPUWIRE_HD inline std::uint32_t load_be32(const std::byte* at) {
#ifdef __CUDA_ARCH__  // A GPU loads words only from aligned addresses.
  return load_be16(at) << 16 | load_be16(at + 2);
#else
  std::uint32_t value = 0;
  std::memcpy(&value, at, sizeof value);
  return __builtin_bswap32(value);
#endif
}

// For the host, which may load from any address. It is little-endian.
inline std::uint32_t load_le32(const std::byte* at) {
  std::uint32_t value = 0;
  std::memcpy(&value, at, sizeof value);
  return value;
}
inline std::uint64_t load_le64(const std::byte* at) {
  std::uint64_t value = 0;
  std::memcpy(&value, at, sizeof value);
  return value;
}
inline std::uint64_t load_be64(const std::byte* at) {
  return __builtin_bswap64(load_le64(at));
}

inline void store_be16(std::byte* at, std::uint32_t value) {
  at[0] = static_cast<std::byte>(value >> 8);
  at[1] = static_cast<std::byte>(value);
}
inline void store_be32(std::byte* at, std::uint32_t value) {
  store_be16(at, value >> 16);
  store_be16(at + 2, value);
}

/// Offsets count from the start of the parsed bytes.
struct Layers {
  std::uint32_t ether_type = 0;  ///< Behind any VLAN tags; 0 for a runt.
  std::uint32_t network = 0;     ///< Where that protocol starts.
  std::uint32_t protocol = 0;
  std::uint32_t payload = 0;      ///< Where the UDP payload starts; 0 without a UDP header.
  std::uint32_t payload_end = 0;  ///< Where it ends; 0 unless the datagram is whole.
  bool has_ip_header = false;

  GPUWIRE_HD bool is_ip() const { return ether_type == kEtherIpv4 || ether_type == kEtherIpv6; }
};

/// Parses from the network layer on. The IP total length is ignored, since some senders keep
/// their counter there.
GPUWIRE_HD inline Layers parse_network(const std::byte* data, std::uint32_t size,
                                       std::uint32_t ether_type, std::uint32_t network) {
  Layers layers;
  layers.ether_type = ether_type;
  layers.network = network;
  const std::uint32_t limit = size < kMaxHeaderBytes ? size : kMaxHeaderBytes;
  std::uint32_t at = network;
  bool fragment = false;

  if (ether_type == kEtherIpv4) {
    if (at + kIpv4Bytes > limit) return layers;
    const std::uint32_t first = load8(data + at);
    const std::uint32_t fragment_field = load_be16(data + at + 6);
    layers.protocol = load8(data + at + 9);
    if (first < 0x45 || first > 0x4f) return layers;
    layers.has_ip_header = true;
    if ((fragment_field & 0x1fff) != 0) return layers;
    fragment = (fragment_field & 0x2000) != 0;
    at += (first & 15) * 4;
  } else if (ether_type == kEtherIpv6) {
    if (at + kIpv6Bytes > limit || load8(data + at) >> 4 != 6) return layers;
    layers.has_ip_header = true;
    layers.protocol = load8(data + at + 6);
    at += kIpv6Bytes;
    // Hop-by-hop, routing, fragment and destination headers.
    while (at + 8 <= limit && (layers.protocol == 0 || layers.protocol == 43 ||
                               layers.protocol == 44 || layers.protocol == 60)) {
      const std::byte* header = data + at;
      const bool is_fragment_header = layers.protocol == 44;
      layers.protocol = load8(header);
      at += is_fragment_header ? 8 : (load8(header + 1) + 1) * 8;
      if (!is_fragment_header) continue;
      if (load_be16(header + 2) >> 3 != 0) return layers;
      fragment = (load8(header + 3) & 1) != 0;
    }
  } else {
    return layers;
  }

  if (layers.protocol != kProtocolUdp || at + kUdpBytes > limit) return layers;
  layers.payload = at + kUdpBytes;
  const std::uint32_t length = load_be16(data + at + 4);
  if (!fragment && length >= kUdpBytes && at + length <= size) layers.payload_end = at + length;
  return layers;
}

/// Parses from an EtherType field at `type_at` on, stepping over VLAN tags.
GPUWIRE_HD inline Layers parse_tagged(const std::byte* data, std::uint32_t size,
                                      std::uint32_t type_at, std::uint32_t network) {
  constexpr int kMaxTags = 4;
  for (int tags = 0; tags <= kMaxTags && network <= size && network <= kMaxHeaderBytes; ++tags) {
    const std::uint32_t type = load_be16(data + type_at);
    if (!is_vlan(type)) return parse_network(data, size, type, network);
    type_at = network + 2;
    network += kVlanBytes;
  }
  return {};
}

/// Nearly every frame is unfragmented UDP over plain IPv4, whose fields lie at fixed offsets.
/// Returns where its payload ends, or 0 for any other frame.
inline std::uint32_t end_of_plain_udp(const std::byte* data, std::uint32_t size) {
  constexpr std::uint32_t kUdpAt = kEthernetBytes + kIpv4Bytes;
  // The EtherType and the IP header's length; then the fragment field and the protocol.
  if (size < kPlainHeaderBytes || (load_le32(data + 12) & 0xffffff) != 0x450008 ||
      (load_le32(data + 20) & 0xff00ff3f) != kProtocolUdp << 24)
    return 0;
  const std::uint32_t end = kUdpAt + load_be16(data + kUdpAt + 4);
  return end >= kPlainHeaderBytes && end <= size ? end : 0;
}

GPUWIRE_HD inline Layers parse_ethernet(const std::byte* data, std::uint32_t size) {
#ifndef __CUDA_ARCH__  // It slows a kernel down.
  if (const std::uint32_t end = end_of_plain_udp(data, size); end != 0)
    return {kEtherIpv4, kEthernetBytes, kProtocolUdp, kPlainHeaderBytes, end, true};
#endif
  return parse_tagged(data, size, kEthernetBytes - 2, kEthernetBytes);
}

}  // namespace gpuwire::detail
