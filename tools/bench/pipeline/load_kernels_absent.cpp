// A build without CUDA. The benchmark refuses a GPU long before these could run.

#include "bench/pipeline/load_kernels.h"

namespace gpuwire::detail {

void launch_attention(const std::byte*, std::byte*, int, CudaStream) {}

GpuShares share_gpu(int) {
  return {};
}

}  // namespace gpuwire::detail
