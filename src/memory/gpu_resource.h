#pragma once

#include <cstddef>
#include <memory>

#include "base/export.h"

namespace gpuwire::detail {

/// Calls `release` with `gpu` current. On a thread that has no context, CUDA would otherwise make
/// one on GPU 0, which takes memory from the process that uses that GPU.
struct GPUWIRE_TOOLS_API ReleaseOnGpu {
  void operator()(void* resource) const noexcept;

  void (*release)(void*) = nullptr;
  int gpu = 0;
};

/// A stream, an event, a mapping or a pinning, which any thread may destroy.
using GpuResource = std::unique_ptr<void, ReleaseOnGpu>;

/// For something that has just been made on the current GPU.
GPUWIRE_TOOLS_API GpuResource own_on_current_gpu(void* resource, void (*release)(void*));
/// Pins host memory until the result is destroyed. A GPU must be current. Throws Error.
GPUWIRE_TOOLS_API GpuResource pin_memory(void* memory, std::size_t bytes);

}  // namespace gpuwire::detail
