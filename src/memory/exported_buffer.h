#pragma once

// A Buffer whose placement `is_shared`, as another process of the same user maps it.

#include <array>

#include "memory/buffer.h"
#include "memory/cuda.h"
#include "memory/shared_memory.h"

namespace gpuwire::detail {

/// What that process needs. It is a credential.
struct ExportedBuffer {
  ExportedBuffer() = default;
  /// Throws Error.
  ExportedBuffer(const Buffer& buffer, const Placement& placement);

  std::uint64_t bytes = 0;
  SharedMemory::Name file{};
  cuda::IpcHandle handle{};
  std::array<char, 32> gpu_address{};  ///< On PCIe. Empty for host memory.
};

/// Host memory is mapped read-only.
class ImportedBuffer {
 public:
  /// Throws Error.
  explicit ImportedBuffer(const ExportedBuffer& exported);

  std::byte* data() const { return data_; }
  /// Set for device memory.
  std::optional<int> gpu() const { return gpu_; }

 private:
  std::optional<SharedMemory> on_host_;
  GpuResource on_gpu_;
  std::optional<int> gpu_;
  std::byte* data_ = nullptr;
};

}  // namespace gpuwire::detail
