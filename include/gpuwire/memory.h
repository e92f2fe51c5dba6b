#pragma once

#include "gpuwire/export.h"

namespace gpuwire {

/// Where a buffer is, which says who can read it.
enum class MemoryKind {
  host,         ///< Ordinary memory.
  huge,         ///< Reserved huge pages.
  host_pinned,  ///< Page-locked memory that the host and a GPU can both use.
  device,       ///< GPU memory.
};

/// A cudaStream_t, which converts to this implicitly.
using CudaStream = void*;

/// The number of usable GPUs: 0 with no GPU, no driver, or a build without CUDA.
GPUWIRE_API int gpu_count() noexcept;

}  // namespace gpuwire
