#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/diagnostics.h"
#include "base/export.h"
#include "base/host_device.h"
#include "gpuwire/memory.h"
#include "memory/gpu_resource.h"

namespace gpuwire::detail {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

constexpr bool needs_gpu(MemoryKind kind) {
  return kind == MemoryKind::device || kind == MemoryKind::host_pinned;
}

class SharedMemory;
class SuppliedMemory;

/// Where to allocate.
struct Placement {
  MemoryKind kind = MemoryKind::host;
  int affinity = 0;  ///< The GPU, or for host and huge memory the NUMA node.
  std::string name = "working memory";
  std::optional<int> pin_for{};  ///< Makes host or huge memory usable by this GPU.
  bool prefault = true;          ///< Takes the page faults now rather than on the data path.

  const char* advice = "Lower the region's num_bufs or buf_size.";  ///< If there is too little.
  std::shared_ptr<SuppliedMemory> supplied{};  ///< If set, buffers are cut from it.
  bool is_shared = false;                      ///< Other processes can map it. See ExportedBuffer.

  /// The GPU that can use this memory, if any.
  std::optional<int> gpu() const { return needs_gpu(kind) ? affinity : pin_for; }
};

/// Linux grants more host memory than it has, then kills the process that touches it. This throws
/// Error instead.
void require_available(std::size_t bytes, const Placement& placement);

/// One allocation of any kind, aligned to 256 bytes or more. Host memory starts as zeros. Neither
/// holds for supplied memory.
class GPUWIRE_TOOLS_API Buffer {
 public:
  Buffer() = default;
  /// Absent huge pages or NUMA nodes are warnings in `diagnostics`; anything else throws.
  Buffer(std::size_t bytes, const Placement& placement, Diagnostics* diagnostics = nullptr);

  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return size_; }
  /// Null unless it is shared host memory.
  const SharedMemory* shared() const { return memory_.get_deleter().shared.get(); }

  template <class T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

 private:
  struct Release {
    std::size_t mapped_bytes;  ///< 0 for device memory.
    GpuResource on_gpu{};      ///< The device memory itself, or the pinning of host memory.
    std::shared_ptr<SuppliedMemory> supplied{};
    std::shared_ptr<SharedMemory> shared{};
    void operator()(std::byte* memory) noexcept;
  };

  std::unique_ptr<std::byte, Release> memory_{nullptr, Release{}};
  std::size_t size_ = 0;
};

}  // namespace gpuwire::detail
