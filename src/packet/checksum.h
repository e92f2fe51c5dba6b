#pragma once

// The Internet checksum of RFC 1071.

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/export.h"

namespace gpuwire::detail {

/// Adds big-endian words to a running sum. Only the last bytes added may be of odd length.
std::uint32_t add_words(std::span<const std::byte> bytes, std::uint32_t sum = 0);
/// The value for a checksum field. It is never 0, which to UDP would mean "none".
std::uint16_t finish_checksum(std::uint32_t sum);
/// The sum of the pseudo-header of UDP or TCP. `addresses` are the source and the destination.
std::uint32_t pseudo_header_sum(std::span<const std::byte> addresses, std::uint32_t protocol,
                                std::uint32_t length);

GPUWIRE_TOOLS_API void fill_ipv4_checksum(std::byte* ip_header);
/// Fills in the IPv4 header checksum and the UDP checksum, where a frame has them.
void fill_checksums(std::span<std::byte> frame);

}  // namespace gpuwire::detail
