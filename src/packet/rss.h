#pragma once

// Receive-side scaling: the Toeplitz hash of IPv4 addresses and ports, with the usual key.

#include <array>
#include <cstdint>
#include <vector>

#include "packet/view.h"

namespace gpuwire::detail {

/// The entries of the indirection table. Entry i leads to queue i modulo the number of queues.
constexpr std::uint32_t kRssTableSize = 128;

/// As much of the key in Microsoft's RSS specification as that input reaches.
constexpr std::array<std::uint32_t, 4> kRssKey{0x6d5a56da, 0x255b0ec2, 0x4167253d, 0x43a38fb0};

/// What input bit `bit`, counted from the first byte's highest, adds to the hash.
std::uint32_t rss_key_window(std::uint32_t bit);
/// The key as a NIC takes it, with zeros up to `size`.
inline std::vector<std::uint8_t> rss_key_bytes(std::size_t size) {
  std::vector<std::uint8_t> key(std::max(size, sizeof kRssKey));
  for (std::size_t i = 0; i < sizeof kRssKey; ++i)
    key[i] = static_cast<std::uint8_t>(kRssKey[i / 4] >> (24 - i % 4 * 8));
  return key;
}

std::uint32_t rss_hash(const FlowKey& key);

/// Which of a flow's queues gets the packet.
inline std::size_t rss_choice(const FlowKey& key, std::size_t queues) {
  return queues == 1 ? 0 : rss_hash(key) % kRssTableSize % queues;
}

}  // namespace gpuwire::detail
