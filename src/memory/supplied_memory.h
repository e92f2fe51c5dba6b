#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "memory/buffer.h"
#include "memory/gpu_resource.h"

namespace gpuwire::detail {

/// Memory that someone else has allocated, from which Buffers are cut. For any thread.
class SuppliedMemory {
 public:
  /// Buffers start at multiples of this from the memory's start.
  static constexpr std::size_t kAlignment = 16;

  /// `owner` is kept until the last Buffer has gone.
  SuppliedMemory(std::span<std::byte> memory, std::shared_ptr<const void> owner)
      : memory_(memory), owner_(std::move(owner)) {}
  SuppliedMemory(const SuppliedMemory&) = delete;
  SuppliedMemory& operator=(const SuppliedMemory&) = delete;

  std::span<std::byte> memory() const { return memory_; }
  bool has_room(std::size_t bytes) const;
  /// Pins the whole memory if `placement` needs that. Throws Error.
  std::byte* take(std::size_t bytes, const Placement& placement);
  void give_back(const std::byte* data) noexcept;

 private:
  std::optional<std::size_t> find_room(std::size_t bytes) const;

  const std::span<std::byte> memory_;
  const std::shared_ptr<const void> owner_;
  mutable std::mutex mutex_;
  std::map<std::size_t, std::size_t> taken_;  ///< The end of each piece, by its start.
  GpuResource pinning_;
};

/// Throws Error unless `memory` is aligned, and of the kind and on the GPU that `placement` names.
void check_supplied(std::span<const std::byte> memory, const Placement& placement);

}  // namespace gpuwire::detail
