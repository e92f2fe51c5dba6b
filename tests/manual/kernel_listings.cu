// The manual's listings that launch or define kernels. They wait for a radio or a peer, so they are
// only compiled. The examples and the device API's tests run the same calls.

#include <cuda_runtime.h>

#include "gpuwire/device/plugin.cuh"
#include "gpuwire/gpuwire.h"

constexpr std::uint64_t kSensorSignal = 0;
constexpr std::uint64_t kCommand = 8;

__device__ double steer() {
  return 1;
}

__device__ void handle(const gpuwire_packet& /*packet*/) {}

__global__ void channelise(float2* /*samples*/, const std::uint8_t* /*present*/) {}

#include "device_2.inc"
#include "plugins_1.inc"

void consume_as_in_the_readme(dim3 grid, dim3 block, cudaStream_t cuda_stream) {
#include "README_1.inc"
}

void consume_as_in_the_manual(dim3 grid, dim3 block, cudaStream_t cuda_stream) {
#include "library_1.inc"
}

void launch_control_loop(const gpuwire::Registration& memory,
                         std::span<const std::byte> peer_descriptor, cudaStream_t stream) {
#include "device_1.inc"
}
