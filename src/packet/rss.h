#pragma once

// Receive-side scaling: the Toeplitz hash of IPv4 addresses and ports, with the usual key.

#include <cstdint>

#include "packet/view.h"

namespace gpuwire::detail {

/// The entries of the indirection table. Entry i leads to queue i modulo the number of queues.
constexpr std::uint32_t kRssTableSize = 128;

/// What input bit `bit`, counted from the first byte's highest, adds to the hash.
std::uint32_t rss_key_window(std::uint32_t bit);
std::uint32_t rss_hash(const FlowKey& key);

/// Which of a flow's queues gets the packet.
inline std::size_t rss_choice(const FlowKey& key, std::size_t queues) {
  return queues == 1 ? 0 : rss_hash(key) % kRssTableSize % queues;
}

}  // namespace gpuwire::detail
