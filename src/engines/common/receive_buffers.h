#pragma once
// How the engines that bypass the kernel turn a queue's region into a NIC's buffers.

#include "engines/common/engine.h"

namespace gpuwire::detail {

/// What a NIC's ring may have beyond the region, so that it can receive while every burst is held.
constexpr std::size_t kNicRingBytes = std::size_t{32} << 20;

struct ReceiveBuffers {
  std::size_t count = 0;
  std::size_t lendable = 0;  ///< The others are for the ring.
  Placement placement;       ///< The source's, without supplied memory that does not suit.
};

/// For buffers of `stride` bytes, of which the ring should always have `ring`. `slack` is what
/// aligning them costs.
ReceiveBuffers plan_receive_buffers(const NetworkLink::Source& source, std::size_t stride,
                                    std::size_t ring, std::size_t slack = 0);

/// How many buffers to keep posted while they are aimed at slots. Each needs room in the batches.
std::size_t depth_for_scatter(std::size_t stride);

/// Allocates a stage's batches, in whole pages of `page` bytes, with room for `depth` packets more.
/// It is no offer if supplied memory has no such room.
Scatter allocate_batches(const ScatterRequest& request, std::size_t depth, std::size_t page,
                         Diagnostics& diagnostics);

/// The whole pages inside `memory`.
std::span<std::byte> whole_pages_in(std::span<std::byte> memory, std::size_t page);

}  // namespace gpuwire::detail
