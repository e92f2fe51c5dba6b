#include "memory/gpu_resource.h"

#include "gpuwire/error.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

void ReleaseOnGpu::operator()(void* resource) const noexcept {
  try {
    const GpuScope scope(gpu);
    release(resource);
  } catch (const Error&) {
    // The GPU has failed, and its next use reports that.
  }
}

GpuResource own_on_current_gpu(void* resource, void (*release)(void*)) {
  return {resource, {release, cuda::current_device()}};
}

GpuResource pin_memory(void* memory, std::size_t bytes) {
  cuda::pin(memory, bytes);
  return own_on_current_gpu(memory, cuda::unpin);
}

}  // namespace gpuwire::detail
