#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/export.h"
#include "base/posix.h"
#include "memory/gpu_resource.h"

namespace gpuwire::detail {

/// Host memory that other processes of this user can map. It has no name in any file system, so
/// nothing is left behind however its owners end.
class GPUWIRE_TOOLS_API SharedMemory {
 public:
  /// How another process finds it.
  struct Name {
    std::int32_t process = 0;
    std::int32_t descriptor = 0;
    std::uint64_t nonce = 0;

    /// Whether it can be seen from here, which proves that `process` means the same here.
    bool is_visible() const;
  };

  /// Zeros, pinned for `gpu` if one is given. Both constructors throw Error.
  SharedMemory(std::size_t bytes, std::optional<int> gpu);
  /// Maps part of what another has made.
  SharedMemory(const Name& name, std::uint64_t offset, std::size_t bytes, std::optional<int> gpu);

  std::byte* data() const { return data_; }
  const Name& name() const { return name_; }
  /// Through this mapping.
  void forbid_writes();

 private:
  struct Unmap {
    std::size_t bytes;
    GpuResource pinning{};
    void operator()(std::byte* memory) noexcept;
  };

  void map(std::uint64_t offset, std::size_t bytes, std::optional<int> gpu);

  Name name_;
  FileDescriptor file_;
  std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{}};
  std::byte* data_ = nullptr;
};

}  // namespace gpuwire::detail
