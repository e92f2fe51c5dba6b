#include "memory/gpu.h"
#include "support/scenarios.cuh"

namespace gpuwire::test {

template <class Scenario>
__global__ void scenario_kernel(const __grid_constant__ Scenario scenario, unsigned threads) {
  // Partners are in different blocks, and so mostly on different multiprocessors.
  scenario(threadIdx.x / threads * gridDim.x + blockIdx.x);
}

template <class Scenario>
void launch(unsigned groups, unsigned threads, const Scenario& scenario) {
  // Threads and warps share their blocks with another of their kind.
  const unsigned per_block = threads <= 32 && groups % 2 == 0 ? 2 : 1;
  detail::GpuStream stream;
  scenario_kernel<<<groups / per_block, threads * per_block, 0,
                    static_cast<cudaStream_t>(stream.get())>>>(scenario, threads);
  detail::cuda::check_launch();
  stream.synchronize();
}

}  // namespace gpuwire::test
