// A build without CUDA. Nothing reaches these, since a GPU is required first.

#include "bench/write/write_kernels.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

void load_write_kernels() {
  require_gpu(0, "a kernel");
}

void launch_ping_pong(const PingPong&, const device::Channel&, bool, CudaStream) {
  require_gpu(0, "a kernel");
}

void launch_bare_ping_pong(const PingPong&, std::uint64_t*, const device::Channel&, CudaStream) {
  require_gpu(0, "a kernel");
}

void launch_series(const WriteSeries&, const device::Channel&, bool, CudaStream) {
  require_gpu(0, "a kernel");
}

void run_empty_kernel(CudaStream) {
  require_gpu(0, "a kernel");
}

}  // namespace gpuwire::detail
