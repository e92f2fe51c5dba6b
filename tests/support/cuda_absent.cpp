// For a build without CUDA, where the tests that would call these are skipped.

#include <new>

#include "support/failing_stream.h"
#include "support/gpu_allocators.h"

namespace gpuwire::test {

std::shared_ptr<std::byte> allocate_in_segments(std::size_t /*bytes*/) {
  throw std::bad_alloc();
}

std::shared_ptr<std::byte> allocate_from_pool(std::size_t /*bytes*/, bool /*has_handle*/) {
  throw std::bad_alloc();
}

std::shared_ptr<void> fail_launches_on(CudaStream /*stream*/) {
  return nullptr;
}

}  // namespace gpuwire::test
