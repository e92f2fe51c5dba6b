#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "gpuwire/packet.h"
#include "packet/frame.h"

namespace gpuwire::detail {

/// Why an engine has turned a packet away before any flow sees it.
enum class Rejection : std::uint8_t {
  none,
  other_peer,  ///< The socket accepts one sender, and this packet is from another.
  checksum,
};

/// The header fields that flows match. What a packet lacks is 0.
struct FlowKey {
  std::uint32_t ip_src = 0;  ///< IPv4 only.
  std::uint32_t ip_dst = 0;
  std::uint16_t ip_length = 0;
  std::uint16_t ether_type = 0;
  std::uint16_t src_port = 0;
  std::uint16_t dst_port = 0;
  std::uint8_t protocol = 0;
  bool has_ipv4 = false;
  bool has_ports = false;
  Rejection rejection = Rejection::none;

  bool operator==(const FlowKey& other) const {
    return std::memcmp(this, &other, sizeof other) == 0;
  }
};

static_assert(std::has_unique_object_representations_v<FlowKey>);

constexpr std::size_t kIpv6AddressesBytes = 32;

/// A packet on its way from an engine to a queue.
struct PacketView {
  Packet packet;
  /// The packet's first bytes where the host can read them: packet.data, unless that is on a GPU.
  const std::byte* header = nullptr;
  /// For IPv6, its source and destination addresses.
  const std::byte* ipv6 = nullptr;
  std::int64_t time_ns = 0;
  FlowKey key;
  std::uint32_t network_offset = 0;
  std::uint32_t payload_offset = 0;
  std::uint32_t payload_size = 0;  ///< The bytes of UDP payload that are there.
  std::uint32_t missing = 0;       ///< The bytes at its end that the engine had no room for.
  std::uint32_t connection = 0;
  /// For a packet on a GPU: its bytes before this offset are only in `header`, which has that many.
  std::uint32_t split = 0;
  std::uint32_t buffer = 0;  ///< If not 0, what its engine's keep() takes.
  /// With `has_immediate`, RoCE's immediate data. Otherwise the mark of the NIC's rule, or 0.
  std::uint32_t nic_tag = 0;
  bool has_immediate = false;
  /// Its bytes from `split` on lie apart, where SlotTargets wanted them. See RxEngine::gather().
  bool is_scattered = false;
  TimeSource time_source = TimeSource::worker;  ///< With that, the poller fills in time_ns.
  bool whole = false;                           ///< A complete UDP datagram.

  bool on_device() const { return header != packet.data; }
};

/// Describes `size` bytes that were parsed into `layers`, keeping them all as the packet.
inline PacketView view_of_frame(const std::byte* data, std::uint32_t size, const Layers& layers) {
  PacketView view;
  view.packet = {data, size, Framing::ethernet};
  view.header = data;
  FlowKey& key = view.key;
  key.ether_type = static_cast<std::uint16_t>(layers.ether_type);
  key.protocol = static_cast<std::uint8_t>(layers.protocol);
  if (layers.has_ip_header && layers.ether_type == kEtherIpv4) {
    const std::byte* ip = data + layers.network;
    key.has_ipv4 = true;
    key.ip_length = static_cast<std::uint16_t>(load_be16(ip + 2));
    key.ip_src = load_be32(ip + 12);
    key.ip_dst = load_be32(ip + 16);
  }
  if (layers.has_ip_header && layers.ether_type == kEtherIpv6)
    view.ipv6 = data + layers.network + 8;
  view.network_offset = layers.network;
  if (layers.payload != 0) {
    const std::byte* udp = data + layers.payload - kUdpBytes;
    key.has_ports = true;
    key.src_port = static_cast<std::uint16_t>(load_be16(udp));
    key.dst_port = static_cast<std::uint16_t>(load_be16(udp + 2));
    view.whole = layers.payload_end != 0;
    view.payload_offset = layers.payload;
    view.payload_size = (view.whole ? layers.payload_end : size) - layers.payload;
  }
  return view;
}

/// The same, in place, for a frame that has not been parsed. Compilers clear a whole view with a
/// string instruction, which takes longer than all the rest, so the usual frame sets each member.
inline void describe_frame(PacketView& view, const std::byte* data, std::uint32_t size) {
  const std::uint32_t end = end_of_plain_udp(data, size);
  if (end == 0) [[unlikely]] {
    view = view_of_frame(data, size, parse_ethernet(data, size));
    return;
  }
  const std::byte* const ip = data + kEthernetBytes;
  view.packet = {data, size, Framing::ethernet};
  view.header = data;
  view.ipv6 = nullptr;
  view.time_ns = 0;
  view.key.ip_src = load_be32(ip + 12);
  view.key.ip_dst = load_be32(ip + 16);
  view.key.ip_length = static_cast<std::uint16_t>(load_be16(ip + 2));
  view.key.ether_type = kEtherIpv4;
  view.key.src_port = static_cast<std::uint16_t>(load_be16(ip + kIpv4Bytes));
  view.key.dst_port = static_cast<std::uint16_t>(load_be16(ip + kIpv4Bytes + 2));
  view.key.protocol = kProtocolUdp;
  view.key.has_ipv4 = view.key.has_ports = true;
  view.key.rejection = Rejection::none;
  view.network_offset = kEthernetBytes;
  view.payload_offset = kPlainHeaderBytes;
  view.payload_size = end - kPlainHeaderBytes;
  view.missing = view.connection = view.split = view.buffer = view.nic_tag = 0;
  view.has_immediate = view.is_scattered = false;
  view.time_source = TimeSource::worker;
  view.whole = true;
}

/// The same for a source with no Ethernet header: the packet is the UDP payload.
PacketView view_of_datagram(const std::byte* data, std::uint32_t size, const Layers& layers);

}  // namespace gpuwire::detail
