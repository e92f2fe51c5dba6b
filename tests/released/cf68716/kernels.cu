// Argument: the folder `files`. Exits with 77 if there is no GPU.

#include <cuda_runtime.h>
#include <gpuwire/gpuwire.h>

#include <gpuwire/device/put.cuh>

#include "check.h"

namespace {

using namespace std::chrono_literals;
namespace device = gpuwire::device;

__global__ void add_samples(const float* samples, const std::uint8_t* present, float* sum) {
  if (present[blockIdx.x] != 0) atomicAdd(sum, samples[blockIdx.x * blockDim.x + threadIdx.x]);
}

/// Stores 1 to 3 in the peer's first words, and reports with a signal.
__global__ void write_words(device::Channel channel, bool by_queue) {
  const std::uint64_t words[] = {1, 2, 3};
  if (device::put(channel, 0, &words[0], 8) != device::Result::ok) return;
  device::fence<device::Scope::thread>(channel);
  if (device::Run run; by_queue && device::reserve(channel, 1, run) == device::Result::ok) {
    device::fill(channel, run, 0, {8, &words[1], 8});
    device::ring(channel, run);
    device::poll(channel, run, 5'000'000'000);
  } else {
    device::put(channel, 8, &words[1], 8);
  }
  if (device::flush(channel) != device::Result::ok) return;
  if (device::wait_signal(channel, 0, 0, 1'000'000) != device::Result::ok) return;
  device::put_signal(channel, 16, &words[2], 8, 24, 4);
  device::flush(channel);
}

void consume_batches(const std::string& files, cudaStream_t cuda_stream) {
  gpuwire::Stream stream(
      gpuwire::load_config(files + "/stream.yaml", {"memory_regions.batches.kind=device"}),
      {.pcap = files + "/recording.pcap"});
  float* sum = nullptr;
  CHECK(cudaMalloc(&sum, sizeof *sum) == cudaSuccess);
  CHECK(cudaMemsetAsync(sum, 0, sizeof *sum, cuda_stream) == cudaSuccess);
  while (const auto batch = stream.reorder("samples").next(20s, cuda_stream))
    add_samples<<<batch->slots(), 16, 0, cuda_stream>>>(batch->data<float>(), batch->present(),
                                                        sum);
  float total = 0;
  CHECK(cudaMemcpy(&total, sum, sizeof total, cudaMemcpyDeviceToHost) == cudaSuccess);
  CHECK(total == 8 * (66 - 5));  // The packets are 0 to 11, without 5.
  CHECK(cudaFree(sum) == cudaSuccess);
}

void write_from_a_kernel(const std::string& path, cudaStream_t cuda_stream) {
  gpuwire::TransferEngine engine;
  const gpuwire::Registration local = engine.allocate(4096, gpuwire::MemoryKind::host_pinned);
  const gpuwire::Registration remote = engine.allocate(4096, gpuwire::MemoryKind::host_pinned);
  gpuwire::DeviceChannel channel(local, remote.descriptor(), {.gpu = 0, .path = path});
  CHECK(channel.path() == path && !channel.transport().empty() && !channel.reason().empty());
  write_words<<<1, 1, 0, cuda_stream>>>(channel.handle(), path == "proxy");
  CHECK(cudaStreamSynchronize(cuda_stream) == cudaSuccess);
  const auto* words = reinterpret_cast<const std::uint64_t*>(remote.data());
  CHECK(words[0] == 1 && words[1] == 2 && words[2] == 3 && words[3] == 4);
  CHECK(channel.status() == gpuwire::TransferStatus::done);
  channel.cancel();
}

}  // namespace

int main(int argc, char** argv) try {
  if (gpuwire::gpu_count() == 0) return std::puts("this machine has no usable GPU"), 77;
  cudaStream_t cuda_stream = nullptr;
  CHECK(argc == 2 && cudaStreamCreate(&cuda_stream) == cudaSuccess);
  consume_batches(argv[1], cuda_stream);
  for (const char* path : {"direct", "proxy"}) write_from_a_kernel(path, cuda_stream);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
