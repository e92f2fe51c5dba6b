#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string_view>

#include "gpuwire/transfer.h"
#include "memory/buffer.h"
#include "memory/shared_memory.h"
#include "peer/wire.h"

namespace gpuwire::detail {

/// Takes the same time however much of the key is right.
inline bool is_same_key(const std::array<std::uint64_t, 2>& a,
                        const std::array<std::uint64_t, 2>& b) {
  return ((a[0] ^ b[0]) | (a[1] ^ b[1])) == 0;
}

/// What a descriptor says of a registration. The target compares all of it with its own.
struct RegionIdentity {
  std::uint64_t id = 0;
  std::array<std::uint64_t, 2> key{};
  std::uint64_t size = 0;
  MemoryKind kind = MemoryKind::host;
  std::int32_t gpu = 0;  ///< The owner's index, for device and pinned memory.

  bool on_gpu() const { return kind == MemoryKind::device; }
  /// The GPU whose memory it is, if any.
  std::optional<int> owning_gpu() const { return on_gpu() ? std::optional(gpu) : std::nullopt; }
  bool matches(const RegionIdentity& other) const {
    return is_same_key(key, other.key) && id == other.id && size == other.size &&
           kind == other.kind && gpu == other.gpu;
  }
};

/// What a peer learns of a registration.
struct RegionDescription {
  RegionIdentity identity;
  bool is_read_only = false;
  std::string_view name{};
  TensorLayout tensor{};
};

/// Whether the tensor's elements leave out some of those bytes.
bool has_gaps(const TensorLayout& tensor, std::uint64_t size);
/// The offsets of its lowest byte, and of the end of its highest. Empty if it has no element, or
/// they overflow.
std::optional<std::pair<std::int64_t, std::int64_t>> extent_of(const TensorLayout& tensor);

/// The requests on a region that have been posted, and have yet to enter their leases.
struct WaitingRequests {
  std::atomic<std::size_t> count{0};
  std::atomic<bool> is_closed{false};  ///< The region is being deregistered, and admits no more.
};

/// Registered memory of this process.
struct Region : RegionIdentity {
  /// Finds out what kind of memory it is. Throws Error unless all of it exists.
  static Region of(void* data, std::size_t bytes);
  static Region of(const Tensor& tensor);
  static Region allocate(std::size_t bytes, MemoryKind kind, int gpu);

  std::optional<int> usable_by() const {
    return needs_gpu(kind) ? std::optional(gpu) : std::nullopt;
  }

  RegionDescription describe() const { return {*this, is_read_only, name, tensor}; }

  std::byte* data = nullptr;
  std::string name;
  TensorLayout tensor;
  bool is_read_only = false;
  bool is_relay_buffer = false;  ///< The engine made it for one peer's Relay.
  std::shared_ptr<WaitingRequests> waiting = std::make_shared<WaitingRequests>();
  // The engine's allocation that it lies in, if any.
  std::shared_ptr<const SharedMemory> shared;
  std::shared_ptr<const Buffer> device;
};

/// The memory in which the pieces of a region are packed.
inline MemoryKind relay_buffer_kind(const RegionIdentity& region, bool may_be_on_gpu) {
  if (!region.on_gpu()) return MemoryKind::host;
  return may_be_on_gpu ? MemoryKind::device : MemoryKind::host_pinned;
}

/// Whether a signal can be stored there, in memory that starts at `address`.
inline bool holds_signal(std::uint64_t address, std::uint64_t size, std::uint64_t offset) {
  return fits(offset, sizeof(std::uint64_t), size) && (address + offset) % 8 == 0;
}

/// A local region's id, then a remote one's.
using RegionPair = std::pair<std::uint64_t, std::uint64_t>;

}  // namespace gpuwire::detail
