#pragma once

// GPU memory as other allocators than cudaMalloc give it. A test program links CUDA's version of
// these or the model's.

#include <cstddef>
#include <memory>

namespace gpuwire::test {

/// As PyTorch's expandable segments: several allocations of cuMemCreate, mapped side by side.
std::shared_ptr<std::byte> allocate_in_segments(std::size_t bytes);
/// From cudaMallocAsync. The default pool has no handle to share.
std::shared_ptr<std::byte> allocate_from_pool(std::size_t bytes, bool has_handle);

}  // namespace gpuwire::test
