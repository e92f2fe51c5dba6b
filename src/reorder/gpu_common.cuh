#pragma once

// What the files of the reorder kernels share.

#include <cuda_runtime.h>

#include "memory/cuda.h"
#include "reorder/gpu_codec.cuh"

namespace gpuwire::detail {

constexpr std::uint32_t kWarp = 32;
constexpr std::uint32_t kAllLanes = 0xffffffff;

/// The bytes from `at` to the next aligned vector, or `bytes` if that is less.
__device__ inline std::uint32_t bytes_before_vector(const std::byte* at, std::uint32_t bytes) {
  return min(bytes,
             static_cast<std::uint32_t>(-reinterpret_cast<std::uintptr_t>(at) % kVectorBytes));
}

/// Every lane of a warp calls this.
__device__ inline void zero_by_warp(std::byte* to, std::uint32_t bytes) {
  const std::uint32_t lane = threadIdx.x % kWarp;
  const std::uint32_t head = bytes_before_vector(to, bytes);
  const std::uint32_t vectors = (bytes - head) / kVectorBytes;
  const std::uint32_t tail = head + vectors * kVectorBytes + lane;
  if (lane < head) to[lane] = std::byte{0};
  for (std::uint32_t i = lane; i < vectors; i += kWarp)
    reinterpret_cast<uint4*>(to + head)[i] = uint4{};
  if (tail < bytes) to[tail] = std::byte{0};
}

template <class... Parameters, class... Arguments>
void launch_blocks(void (*kernel)(Parameters...), dim3 blocks, std::uint32_t threads,
                   CudaStream stream, const Arguments&... arguments) {
  const void* addresses[] = {static_cast<const Parameters*>(&arguments)..., nullptr};
  cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, dim3(threads),
                   const_cast<void**>(addresses), 0, static_cast<cudaStream_t>(stream));
  cuda::check_launch();
}

/// As load_kernels(), for those of gpu_small_kernels.cu.
void load_small_kernels();

}  // namespace gpuwire::detail
