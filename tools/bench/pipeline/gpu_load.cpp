#include "bench/pipeline/gpu_load.h"

#include <fmt/core.h>

#include <array>
#include <vector>

#include "base/shared_library.h"
#include "base/thread.h"
#include "bench/pipeline/load_kernels.h"
#include "traffic/pattern.h"

namespace gpuwire::detail {
namespace {

constexpr int kSide = 8192;
constexpr std::size_t kElements = std::size_t{kSide} * kSide;
// From cublas_api.h and library_types.h, which not every CUDA toolkit has.
constexpr int kNoTranspose = 0;
constexpr int kTranspose = 1;
constexpr int kBf16 = 14;
constexpr int kComputeInFp32 = 68;
constexpr int kDefaultAlgorithm = -1;
using Gemm = int(void*, int, int, int, int, int, const void*, const void*, int, int, const void*,
                 int, int, const void*, void*, int, int, int, int);

void check_cublas(int status) {
  if (status == 0) return;
  throw Error(Layer::device, fmt::format("cuBLAS failed with status {}", status),
              "--beside matmul needs a GPU with bf16, and 1 GiB of free memory.");
}

}  // namespace

GpuLoad::GpuLoad(int gpu, const std::string& kind, std::optional<CudaStream> stream,
                 int multiprocessors)
    : matrices_(3 * 2 * kElements, {MemoryKind::device, gpu}), stream_(stream) {
  // Signs and fractions are random, since a GPU multiplies zeros with less power, and so faster.
  std::vector<std::uint16_t> values(2 * kElements);
  Random random(1);
  for (std::uint16_t& value : values) value = (random.next() & 0x80ff) | 0x3f00;
  copy_now(matrices_.data(), values.data(), 2 * values.size(), gpu);

  const std::function<void()> launch =
      kind == "matmul" ? make_matmul(gpu, multiprocessors) : [this, multiprocessors] {
        launch_attention(matrices_.data(), matrices_.data() + 4 * kElements, multiprocessors,
                         stream_.get());
      };
  launch();
  stream_.synchronize();
  thread_ = start_thread("gw-matmul", {}, [this, gpu, launch](const std::stop_token& stop) {
    failure_.guard([&] {
      const GpuScope scope(gpu);
      std::array<GpuEvent, 2> done;
      for (std::uint64_t turn = 0; !stop.stop_requested(); kernels_ = turn++) {
        launch();
        done[turn % 2].record(stream_.get());
        done[(turn + 1) % 2].wait();
      }
    });
  });
}

std::function<void()> GpuLoad::make_matmul(int gpu, int multiprocessors) {
  const std::string name =
      fmt::format("libcublas.so.{}", cuda::device_info(gpu).runtime_version / 1000);
  const SharedLibrary cublas(name.c_str(), "cuBLAS");
  void* created = nullptr;
  check_cublas(cublas.find<int(void**)>("cublasCreate_v2")(&created));
  const std::shared_ptr<void> handle(created, cublas.find<int(void*)>("cublasDestroy_v2"));
  check_cublas(cublas.find<int(void*, void*)>("cublasSetStream_v2")(created, stream_.get()));
  check_cublas(cublas.find<int(void*, int)>("cublasSetSmCountTarget")(created, multiprocessors));
  return [this, handle, gemm = cublas.find<Gemm>("cublasGemmEx")] {
    const float one = 1;
    const float zero = 0;
    std::byte* const a = matrices_.data();
    check_cublas(gemm(handle.get(), kTranspose, kNoTranspose, kSide, kSide, kSide, &one, a, kBf16,
                      kSide, a + 2 * kElements, kBf16, kSide, &zero, a + 4 * kElements, kBf16,
                      kSide, kComputeInFp32, kDefaultAlgorithm));
  };
}

std::uint64_t GpuLoad::kernels() const {
  if (const auto error = failure_.error()) throw Error(*error);
  return kernels_;
}

}  // namespace gpuwire::detail
