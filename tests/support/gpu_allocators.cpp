#include "support/gpu_allocators.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "base/shared_library.h"
#include "memory/cuda.h"

namespace gpuwire::test {
namespace {

void require_success(int status) {
  if (status != 0) throw std::runtime_error("CUDA's error " + std::to_string(status));
}

}  // namespace

std::shared_ptr<std::byte> allocate_in_segments(std::size_t bytes) {
  constexpr std::size_t kSegment = std::size_t{2} << 20;
  detail::cuda::set_device(0);
  const detail::SharedLibrary driver("libcuda.so.1", "NVIDIA's driver");
  const std::size_t total = (bytes + kSegment - 1) / kSegment * kSegment;
  std::byte* const base = detail::cuda::reserve_addresses(total);
  const auto address = reinterpret_cast<CUdeviceptr>(base);
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  std::vector<detail::cuda::Segment> segments;
  for (std::size_t at = 0; at < total; at += kSegment) {
    CUmemGenericAllocationHandle handle = 0;
    require_success(
        driver.find<decltype(cuMemCreate)>("cuMemCreate")(&handle, kSegment, &properties, 0));
    require_success(
        driver.find<decltype(cuMemMap)>("cuMemMap")(address + at, kSegment, 0, handle, 0));
    require_success(driver.find<decltype(cuMemRelease)>("cuMemRelease")(handle));
    segments.emplace_back(base + at, kSegment);
  }
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  require_success(
      driver.find<decltype(cuMemSetAccess)>("cuMemSetAccess")(address, total, &access, 1));
  return {base, [total, segments](std::byte* memory) {
            detail::cuda::free_addresses({memory, total}, segments);
          }};
}

std::shared_ptr<std::byte> allocate_from_pool(std::size_t bytes, bool has_handle) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool = nullptr;
  require_success(has_handle ? cudaMemPoolCreate(&pool, &properties)
                             : cudaDeviceGetDefaultMemPool(&pool, 0));
  // The first keeps the second from the start of the pool.
  void* first = nullptr;
  void* memory = nullptr;
  require_success(cudaMallocFromPoolAsync(&first, 1000, pool, nullptr));
  require_success(cudaMallocFromPoolAsync(&memory, bytes, pool, nullptr));
  require_success(cudaStreamSynchronize(nullptr));
  return {static_cast<std::byte*>(memory), [=](std::byte* /*memory*/) {
            detail::cuda::free(first);
            detail::cuda::free(memory);
            if (has_handle) cudaMemPoolDestroy(pool);
          }};
}

}  // namespace gpuwire::test
