#include "packet/view.h"

#include <algorithm>

namespace gpuwire::detail {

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
