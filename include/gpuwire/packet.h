#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuwire {

/// What the bytes of a packet are.
enum class Framing : std::uint32_t {
  ethernet,     ///< A frame, from its destination address on.
  udp_payload,  ///< The payload of a datagram, from a source that has no Ethernet header.
  damaged,      ///< From such a source, but cut short, a fragment, or not UDP.
};

/// One packet in host or device memory. Kernels may read this struct; its layout is fixed.
struct alignas(16) Packet {
  const std::byte* data = nullptr;
  std::uint32_t size = 0;
  Framing framing = Framing::ethernet;
};

}  // namespace gpuwire
