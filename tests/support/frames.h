#pragma once

// Builds packets byte by byte, sharing no code with the library.

#include <cstdint>
#include <span>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::test {

using Bytes = std::vector<std::uint8_t>;

template <class T>
std::vector<T> operator+(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}
Bytes big_endian(std::uint64_t value, int bytes);
Bytes little_endian(std::uint64_t value, int bytes);
Bytes noise(std::size_t size, std::uint64_t seed);
Bytes bytes_of(std::span<const std::byte> bytes);
inline const std::byte* address_of(const Bytes& bytes) {
  return reinterpret_cast<const std::byte*>(bytes.data());
}

/// Sets a field one bit at a time. `base` is the byte that its offset counts from.
void set_field(Bytes& bytes, std::int64_t base, const BitField& field, std::uint64_t value);

struct Headers {
  std::uint16_t src_port = 1000;
  std::uint16_t dst_port = 2000;
  std::uint32_t src_ip = 0x0a000001;
  std::uint32_t dst_ip = 0x0a000002;
  int vlan_tags = 0;
  bool ipv6 = false;
  int options = 0;  ///< Words of IPv4 options, or IPv6 extension headers.
  bool first_fragment = false;
};

Bytes ip_packet(const Bytes& payload, const Headers& headers = {});
Bytes frame(const Bytes& payload, const Headers& headers = {});

/// Fills in the checksums of an untagged frame without IP options.
Bytes with_checksums(Bytes frame);

/// The frames of one datagram, with `each` bytes of it, a multiple of 8, in all but the last.
std::vector<Bytes> fragments_of(const Bytes& payload, std::size_t each, const Headers& headers = {},
                                std::uint16_t id = 1);

/// A payload that starts with a 32-bit counter and goes on with `samples` bytes that depend on it.
Bytes counted(std::uint32_t counter, std::size_t samples = 8);

}  // namespace gpuwire::test
