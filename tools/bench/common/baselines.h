#pragma once

// What the same bytes cost with nothing of gpuwire in the way. Rates are in GB/s.

#include "bench/common/checked_memory.h"
#include "bench/common/pair.h"

namespace gpuwire::detail {

/// One memcpy for each slot; or with a GPU, one cudaMemcpyAsync for each and then a wait.
double copy_rate(std::byte* to, const std::byte* from, const Slots& slots, std::optional<int> gpu,
                 std::uint32_t iters);

/// Both sides call this. One streams to the other over plain sockets, going round `memory`, or
/// without that from and to a cached buffer.
double tcp_rate(Pair& pair, bool sends, unsigned connections, unsigned threads,
                std::span<const std::span<std::byte>> memory = {});

/// Both sides call this. One keeps queue pairs full of large writes or reads of host memory.
double verbs_rate(Pair& pair, const RdmaOptions& options, bool initiates, bool sends,
                  unsigned queue_pairs);

}  // namespace gpuwire::detail
