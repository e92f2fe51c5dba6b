// Receives a stream for four seconds as ordered batches, and has a kernel add up the power of their
// samples.
//
//   gpuwire run examples/demo.yaml --mode tx --seconds 3 &
//   batch_power examples/demo.yaml

#include <cuda_runtime.h>
#include <gpuwire/gpuwire.h>

#include <cstdio>
#include <thread>

using namespace std::chrono_literals;

namespace {

struct Sums {
  double power;
  double samples;
};

// One block for each slot. Absent packets are zeros, and the mask keeps them out of the mean.
__global__ void add_power(const float* samples, const std::uint8_t* present, unsigned per_slot,
                          Sums* sums) {
  if (present[blockIdx.x] == 0) return;
  const float* slot = samples + std::size_t{blockIdx.x} * per_slot;
  double power = 0;
  for (unsigned i = threadIdx.x; i < per_slot; i += blockDim.x) power += slot[i] * slot[i];
  atomicAdd(&sums->power, power);
  if (threadIdx.x == 0) atomicAdd(&sums->samples, per_slot);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

void receive(const char* config) {
  gpuwire::Stream stream{gpuwire::load_config(config), {.direction = gpuwire::Direction::rx}};
  gpuwire::Reorder& samples = stream.reorder("samples");

  cudaStream_t cuda_stream = nullptr;
  Sums* sums = nullptr;
  check(cudaStreamCreate(&cuda_stream));
  check(cudaMalloc(&sums, sizeof(Sums)));
  check(cudaMemsetAsync(sums, 0, sizeof(Sums), cuda_stream));

  // The loop waits through any pause, and ends with the stream.
  const std::jthread timer([&] {
    std::this_thread::sleep_for(4s);
    stream.stop();
  });
  for (const gpuwire::Batch batch : samples.batches(cuda_stream)) {
    const auto per_slot = static_cast<unsigned>(batch.shape().back());
    add_power<<<batch.slots(), 128, 0, cuda_stream>>>(batch.view<float>(), batch.present(),
                                                      per_slot, sums);
  }  // The buffer goes back once cuda_stream has passed this point.

  Sums total{};
  check(cudaMemcpy(&total, sums, sizeof total, cudaMemcpyDeviceToHost));
  check(cudaFree(sums));
  const gpuwire::ReorderCounters counters = samples.counters();
  std::printf("%lu batches, %lu packets missing, mean power %.4f\n", counters.batches,
              counters.missing, total.samples == 0 ? 0 : total.power / total.samples);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    receive(argc > 1 ? argv[1] : "examples/demo.yaml");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
