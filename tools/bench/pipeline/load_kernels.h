#pragma once

#include <cstddef>
#include <memory>

#include "gpuwire/memory.h"

namespace gpuwire::detail {

/// Attention over bf16 queries, keys and values. As the fused kernels of the libraries do, it has
/// one block on each multiprocessor, which leaves no room for another until it ends. `input` and
/// `output` have 32 MiB or more each.
void launch_attention(const std::byte* input, std::byte* output, int multiprocessors,
                      CudaStream stream);

/// The current GPU's multiprocessors, divided between two green contexts.
struct GpuShares {
  CudaStream reserved = nullptr;  ///< A stream of each.
  CudaStream rest = nullptr;
  int rest_multiprocessors = 0;
  std::shared_ptr<void> owner;
};

/// Reserves at least so many. For 0 it makes no contexts, and only counts them. Throws Error.
GpuShares share_gpu(int reserved_multiprocessors);

}  // namespace gpuwire::detail
