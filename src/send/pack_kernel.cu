#include <cuda_runtime.h>

#include "memory/cuda.h"
#include "send/pack_kernel.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kPackThreads = 128;

/// A block makes one packet.
__global__ void __launch_bounds__(kPackThreads)
    pack_packets(const __grid_constant__ Encoding encoding, const __grid_constant__ PackWork work) {
  const std::uint32_t clipped = work.pack(encoding, blockIdx.x, threadIdx.x, kPackThreads);
  if (clipped != 0) atomicAdd(reinterpret_cast<unsigned long long*>(work.clipped), clipped);
}

}  // namespace

void launch_pack(const Encoding& encoding, const PackWork& work, CudaStream stream) {
  const void* arguments[] = {&encoding, &work};
  cudaLaunchKernel(reinterpret_cast<const void*>(pack_packets), dim3(work.count),
                   dim3(kPackThreads), const_cast<void**>(arguments), 0,
                   static_cast<cudaStream_t>(stream));
  cuda::check_launch();
}

}  // namespace gpuwire::detail
