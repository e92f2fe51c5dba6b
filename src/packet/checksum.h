#pragma once

// The Internet checksum of RFC 1071.

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/export.h"

namespace gpuwire::detail {

struct PacketView;

/// What a NIC or the kernel says of a frame's checksums.
enum class ChecksumReport : std::uint8_t {
  unchecked,
  good,
  not_good,  ///< It checks such frames, and has not vouched for this one.
};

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

/// Whether a whole UDP frame in host memory has a checksum, and that is not its datagram's.
bool has_unfinished_checksum(const PacketView& view);

/// Rejects a frame whose IPv4 or UDP checksum is wrong, as the kernel's stack would. A checksum of
/// 0 counts as absent. The CPU verifies what the report leaves open, unless the frame's end is not
/// in host memory behind its headers; the report then decides.
void verify_checksums(PacketView& view, ChecksumReport report);

}  // namespace gpuwire::detail
