#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "gpuwire/export.h"

namespace gpuwire {

/// The two ends of a datagram, as text. An address that is left empty is all zeros.
struct UdpAddresses {
  std::string eth_src{};
  std::string eth_dst{};
  std::string ipv4_src{};
  std::string ipv4_dst{};
  std::uint16_t udp_src = 0;
  std::uint16_t udp_dst = 0;
};

/// The Ethernet, IPv4 and UDP headers of the frames that a raw interface sends. Any thread may use
/// it.
class GPUWIRE_API UdpHeader {
 public:
  /// The length of the three headers together.
  static constexpr std::size_t kBytes = 42;

  /// Throws Error if an address is malformed.
  explicit UdpHeader(const UdpAddresses& addresses);

  /// Writes kBytes at `frame`, for a payload of up to 65507 bytes. The UDP checksum is left out,
  /// as IPv4 allows; a queue's `tx_checksum` offload fills it in.
  void write(std::byte* frame, std::size_t payload_bytes) const noexcept;

 private:
  std::array<std::byte, kBytes> bytes_{};
};

}  // namespace gpuwire
