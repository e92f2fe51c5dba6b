#pragma once

// What the two sides of the rdma transport tell each other.

#include "transfer/transport.h"
#include "verbs/queue_pair.h"

namespace gpuwire::detail {

/// How one of the target's NICs reaches the region. Its key keeps writes in order, for signals.
struct RemoteKey {
  enum Reach : std::uint32_t { host, dma_buf, peermem, staged };

  std::uint64_t address;
  std::uint32_t key;  ///< None if it is staged.
  Reach reach;
};

/// The key that data uses, which lets the NIC reorder its writes.
struct RemoteOrdering {
  std::uint32_t relaxed_key;
  std::uint32_t kernels_see_order;  ///< 0 if the memory's GPU may show a signal before its data.
};

/// What the queue pairs of a setup message are for, and so how long the target keeps its own.
enum class PairUse : std::uint16_t {
  connection,  ///< They replace the initiator's earlier ones.
  lease,
};

/// Follows the PairUse: each side's index of its NIC.
struct NicPair {
  static constexpr std::size_t kMostNics = 64;

  std::uint8_t target = 0;
  std::uint8_t initiator = 0;

  auto operator<=>(const NicPair&) const = default;
};

/// A NIC by which the target's region can be reached. A grant lists them, the nearest first.
struct RemoteNic {
  RemoteKey key;
  RemoteOrdering ordering;
  std::uint32_t index;
  std::uint32_t is_nearest;
};

/// Has the target connect a queue pair to each of these, and returns their addresses. Throws Error.
inline std::vector<QpAddress> ask_for_pairs(const SessionSetup::Ask& ask, PairUse use,
                                            std::span<const QpAddress> own, NicPair nics = {}) {
  Message setup_message = pack(use, nics);
  for (const QpAddress& address : own) append(setup_message, address);
  const Message answer = ask(setup_message);
  std::vector<QpAddress> pairs;
  for (MessageReader fields(answer); pairs.size() < own.size();)
    pairs.push_back(fields.get<QpAddress>());
  return pairs;
}

}  // namespace gpuwire::detail
