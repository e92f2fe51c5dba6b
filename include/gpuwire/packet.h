#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuwire {

/// What the bytes of a packet are.
enum class Framing : std::uint32_t {
  ethernet,     ///< A frame, from its destination address on.
  udp_payload,  ///< From a source with no Ethernet header: a datagram's payload, or bytes of TCP.
  damaged,      ///< From such a source, but cut short, a fragment, or not UDP.
};

/// What stamped a packet with its time of arrival.
enum class TimeSource : std::uint8_t {
  worker,   ///< The thread that took it from the engine, by the system's clock.
  kernel,   ///< Linux, as the driver handed it over, by the system's clock.
  nic,      ///< The NIC, by its own clock.
  capture,  ///< Whatever made the capture.
};

/// A packet's time of arrival.
struct Timestamp {
  std::int64_t ns = 0;  ///< Since 1970, or for a NIC since its clock's epoch.
  TimeSource source = TimeSource::worker;
};

/// One packet in host or device memory. Kernels may read this struct; its layout is fixed.
struct alignas(16) Packet {
  const std::byte* data = nullptr;
  std::uint32_t size = 0;
  Framing framing = Framing::ethernet;
};

}  // namespace gpuwire
