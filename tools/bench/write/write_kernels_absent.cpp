// A build without CUDA. Nothing reaches these, since a GPU is required first.

#include "bench/write/write_kernels.h"
#include "memory/cuda.h"

namespace gpuwire::detail {

void load_write_kernels() {
  cuda::check_launch();
}

void launch_ping_pong(const PingPong&, const device::Channel&, bool, CudaStream) {
  cuda::check_launch();
}

void launch_bare_ping_pong(const PingPong&, std::uint64_t*, const device::Channel&, CudaStream) {
  cuda::check_launch();
}

void launch_flood(const Flood&, const device::Channel&, bool, CudaStream) {
  cuda::check_launch();
}

}  // namespace gpuwire::detail
