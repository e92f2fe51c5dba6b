#include "packet/view.h"

#include <algorithm>

namespace gpuwire::detail {

PacketView view_of_frame(const std::byte* data, std::uint32_t size, const Layers& layers) {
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

PacketView view_of_datagram(const std::byte* data, std::uint32_t size, const Layers& layers) {
  PacketView view = view_of_frame(data, size, layers);
  const std::uint32_t start = view.key.has_ports ? layers.payload : std::min(layers.network, size);
  view.packet = {data + start, view.key.has_ports ? view.payload_size : size - start,
                 view.whole ? Framing::udp_payload : Framing::damaged};
  view.header = view.packet.data;
  view.network_offset = view.payload_offset = 0;
  return view;
}

}  // namespace gpuwire::detail
