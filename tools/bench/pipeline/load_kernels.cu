#include <cuda_runtime.h>
#if CUDART_VERSION >= 12050
#include <cuda.h>
#endif

#include <cstdint>
#include <string>

#include "base/shared_library.h"
#include "bench/pipeline/load_kernels.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

constexpr int kQueries = 1024;  ///< In a block, with a thread for each.
constexpr int kKeys = 3072;
constexpr int kTileKeys = 256;
constexpr int kDimensions = 24;

__device__ float widen(std::uint16_t bf16) {
  return __int_as_float(bf16 << 16);
}

__global__ void __launch_bounds__(kQueries, 1)
    attention_kernel(const std::uint16_t* input, float* output) {
  extern __shared__ float tile[];  // Each key, and then its value.
  const std::size_t row = (std::size_t{blockIdx.x} * kQueries + threadIdx.x) * kDimensions;
  float query[kDimensions];
  float sum[kDimensions] = {};
  float total = 0;
  for (int d = 0; d < kDimensions; ++d) query[d] = widen(input[row + d]) / kDimensions;
  for (int first = 0; first < kKeys; first += kTileKeys) {
    __syncthreads();
    for (std::uint32_t i = threadIdx.x; i < 2 * kTileKeys * kDimensions; i += kQueries)
      tile[i] = widen(input[2 * first * kDimensions + i]);
    __syncthreads();
    for (const float* key = tile; key != &tile[std::size_t{2} * kTileKeys * kDimensions];
         key += std::size_t{2} * kDimensions) {
      float score = 0;
      for (int d = 0; d < kDimensions; ++d) score += query[d] * key[d];
      const float weight = __expf(score);  // The inputs are too small for this to overflow.
      total += weight;
      for (int d = 0; d < kDimensions; ++d) sum[d] += weight * key[kDimensions + d];
    }
  }
  for (int d = 0; d < kDimensions; ++d) output[row + d] = sum[d] / total;
}

void check(int status, const char* action) {
  if (status == 0) return;
  throw Error(
      Layer::device,
      std::string("CUDA could not ") + action + ", with status " + std::to_string(status),
      "--reserve-sms needs CUDA 12.5 or later, and fewer multiprocessors than the GPU has.");
}

int attribute_of_gpu(cudaDeviceAttr attribute) {
  int gpu = 0;
  int value = 0;
  check(cudaGetDevice(&gpu), "find the GPU");
  check(cudaDeviceGetAttribute(&value, attribute, gpu), "describe the GPU");
  return value;
}

}  // namespace

void launch_attention(const std::byte* input, std::byte* output, int multiprocessors,
                      CudaStream stream) {
  const int shared_bytes = attribute_of_gpu(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  check(cudaFuncSetAttribute(reinterpret_cast<const void*>(attention_kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "give a kernel its shared memory");
  attention_kernel<<<multiprocessors, kQueries, shared_bytes, static_cast<cudaStream_t>(stream)>>>(
      reinterpret_cast<const std::uint16_t*>(input), reinterpret_cast<float*>(output));
  check(cudaGetLastError(), "launch a kernel");
}

GpuShares share_gpu(int reserved_multiprocessors) {
  GpuShares shares{.rest_multiprocessors = attribute_of_gpu(cudaDevAttrMultiProcessorCount)};
  if (reserved_multiprocessors == 0) return shares;
#if CUDART_VERSION >= 12050
  const struct {
    SharedLibrary library{"libcuda.so.1", "the CUDA driver"};
    GPUWIRE_IMPORT(cu, DeviceGetDevResource);
    GPUWIRE_IMPORT(cu, DevSmResourceSplitByCount);
    GPUWIRE_IMPORT(cu, DevResourceGenerateDesc);
    GPUWIRE_IMPORT(cu, GreenCtxCreate);
    GPUWIRE_IMPORT(cu, GreenCtxStreamCreate);
    GPUWIRE_IMPORT(cu, GreenCtxDestroy);
  } driver{};
  int gpu = 0;
  check(cudaGetDevice(&gpu), "find the GPU");
  CUdevResource all{};
  CUdevResource parts[2]{};
  unsigned groups = 1;
  check(driver.DeviceGetDevResource(gpu, &all, CU_DEV_RESOURCE_TYPE_SM),
        "list the multiprocessors");
  check(driver.DevSmResourceSplitByCount(&parts[0], &groups, &all, &parts[1], 0,
                                         reserved_multiprocessors),
        "divide the multiprocessors");
  shares.rest_multiprocessors = static_cast<int>(parts[1].sm.smCount);
  for (CUdevResource& part : parts) {
    CUdevResourceDesc description = nullptr;
    CUgreenCtx context = nullptr;
    CUstream stream = nullptr;
    check(driver.DevResourceGenerateDesc(&description, &part, 1), "describe a green context");
    check(driver.GreenCtxCreate(&context, description, gpu, CU_GREEN_CTX_DEFAULT_STREAM),
          "make a green context");
    check(driver.GreenCtxStreamCreate(&stream, context, CU_STREAM_NON_BLOCKING, 0),
          "make a stream in a green context");
    (&part == parts ? shares.reserved : shares.rest) = stream;
    shares.owner = std::shared_ptr<void>(
        context,
        [stream, earlier = shares.owner, destroy = driver.GreenCtxDestroy](CUgreenCtx own) {
          cudaStreamDestroy(stream);
          destroy(own);
        });
  }
#else
  check(1, "make a green context");
#endif
  return shares;
}

}  // namespace gpuwire::detail
