#pragma once

#include <atomic>
#include <thread>

#include "base/diagnostics.h"
#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// Keeps a GPU busy with large bf16 matrix products by cuBLAS, as an application's model would.
/// That GPU must be current when this is made.
class MatmulLoad {
 public:
  /// Throws Error.
  explicit MatmulLoad(int gpu);

  /// The products that are done. Throws Error if one has failed.
  std::uint64_t products() const;

 private:
  Buffer matrices_;
  GpuStream stream_;
  std::atomic<std::uint64_t> products_{0};
  Diagnostics failure_;
  std::jthread thread_;
};

}  // namespace gpuwire::detail
