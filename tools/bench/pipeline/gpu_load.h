#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/diagnostics.h"
#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// Keeps a GPU busy, as an application's model would. That GPU must be current when this is made.
class GpuLoad {
 public:
  /// `kind` is "matmul", for large bf16 products by cuBLAS, or "attention". It runs on `stream`,
  /// which can use so many multiprocessors, or else on a stream of its own. Throws Error.
  GpuLoad(int gpu, const std::string& kind, std::optional<CudaStream> stream, int multiprocessors);

  /// The kernels that are done. Throws Error if one has failed.
  std::uint64_t kernels() const;

 private:
  std::function<void()> make_matmul(int gpu, int multiprocessors);

  Buffer matrices_;
  GpuStream stream_;
  std::atomic<std::uint64_t> kernels_{0};
  Diagnostics failure_;
  std::jthread thread_;
};

}  // namespace gpuwire::detail
