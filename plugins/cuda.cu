// The reference plug-in for CUDA: one persistent kernel, whose blocks each serve a queue.

#include <cstdio>
#include <iterator>
#include <memory>

#include "gpuwire/device/plugin.cuh"
#include "reference.h"

namespace {

using gpuwire::device::PluginBlock;

__device__ unsigned digest;  // Of the bytes read, so that they are.

__device__ void receive(PluginBlock& block, const gpuwire_queue queue, std::uint32_t read) {
  // Memory is fetched 32 bytes at a time, so one load in 32 reads it all. For a long read, several
  // threads share each packet, and their loads fall side by side.
  constexpr std::uint32_t kSector = 32;
  const unsigned sharers = read > kSector && blockDim.x % 32 == 0 ? 32 : 1;
  const unsigned member = threadIdx.x % sharers;
  unsigned seen = 0;
  for (gpuwire_burst burst; block.take(queue, burst); block.give_back(burst)) {
    std::uint64_t packets = 0;
    std::uint64_t bytes = 0;
    for (std::uint32_t i = threadIdx.x / sharers; i < burst.count; i += blockDim.x / sharers) {
      const gpuwire_packet packet = burst.packets[i];
      for (std::uint32_t at = member * kSector; at < min(packet.size, read);
           at += sharers * kSector)
        seen += packet.data[at];
      packets += member == 0 ? 1 : 0;
      bytes += member == 0 ? packet.size : 0;
    }
    block.count(packets, bytes);
  }
  atomicAdd(&digest, seen);
}

__device__ void send(PluginBlock& block, const gpuwire_queue queue) {
  // Buffers start at multiples of 16, and have room up to the next.
  const std::uint32_t vectors = (queue.sample_size + 15) / 16;
  const auto* const sample = reinterpret_cast<const uint4*>(queue.sample);
  for (gpuwire_burst burst; block.take(queue, burst); block.give_back(burst, burst.count)) {
    for (std::uint64_t at = threadIdx.x; at < std::uint64_t{burst.count} * vectors;
         at += blockDim.x) {
      reinterpret_cast<uint4*>(burst.buffers + at / vectors * burst.stride)[at % vectors] =
          sample[at % vectors];
    }
    std::uint64_t packets = 0;
    for (std::uint32_t i = threadIdx.x; i < burst.count; i += blockDim.x, ++packets)
      burst.sizes[i] = queue.sample_size;
    block.count(packets, packets * queue.sample_size);
  }
}

__global__ void __launch_bounds__(1024) serve(const gpuwire_settings settings, std::uint32_t read) {
  PluginBlock block(settings);
  const std::uint32_t queues = settings.rx_count + settings.tx_count;
  if (queues == 0) {
    while (block.running()) block.count(threadIdx.x == 0 ? 1 : 0, 0);
  } else if (blockIdx.x % queues < settings.rx_count) {
    receive(block, *settings.rx[blockIdx.x % queues], read);
  } else {
    send(block, *settings.tx[blockIdx.x % queues - settings.rx_count]);
  }
}

struct State {
  int check(cudaError_t status) const {
    return status == cudaSuccess ? 0 : gpuwire_fail(settings, status, cudaGetErrorString(status));
  }

  const gpuwire_settings* settings;
  std::uint32_t read = 0;
  cudaStream_t stream = nullptr;
};

int init(const gpuwire_settings* settings, void** made) {
  auto state = std::make_unique<State>(State{settings});
  int code = check_settings(settings, &state->read);
  if (code == 0) code = state->check(cudaSetDevice(settings->gpu));
  if (code == 0)
    code = state->check(cudaStreamCreateWithFlags(&state->stream, cudaStreamNonBlocking));
  if (code == 0) *made = state.release();
  return code;
}

int device_query(void* opaque, gpuwire_device_info* info) {
  const State& state = *static_cast<State*>(opaque);
  cudaDeviceProp gpu{};
  if (const int code = state.check(cudaGetDeviceProperties(&gpu, state.settings->gpu)); code != 0)
    return code;
  std::snprintf(info->name, sizeof info->name, "%.100s", gpu.name);
  info->max_threads_per_block = gpu.maxThreadsPerBlock;
  // Persistent blocks must all run at once, and leave room for any kernel that copies packets.
  info->max_blocks = gpu.multiProcessorCount - 1;
  return 0;
}

int start(void* opaque) {
  const State& state = *static_cast<State*>(opaque);
  serve<<<state.settings->blocks, state.settings->threads_per_block, 0, state.stream>>>(
      *state.settings, state.read);
  return state.check(cudaGetLastError());
}

int synchronize(void* opaque) {
  const State& state = *static_cast<State*>(opaque);
  return state.check(cudaStreamSynchronize(state.stream));
}

int shutdown(void* opaque) {
  const std::unique_ptr<State> state(static_cast<State*>(opaque));
  return state->check(cudaStreamDestroy(state->stream));
}

}  // namespace

const gpuwire_plugin* gpuwire_plugin_entry() {
  static const gpuwire_plugin plugin{.abi_version = GPUWIRE_PLUGIN_ABI,
                                     .struct_size = sizeof plugin,
                                     .name = "cuda",
                                     .workloads = kWorkloads,
                                     .workload_count = std::size(kWorkloads),
                                     .runs_on = GPUWIRE_ON_GPU,
                                     .init = init,
                                     .device_query = device_query,
                                     .start = start,
                                     .synchronize = synchronize,
                                     .shutdown = shutdown};
  return &plugin;
}
