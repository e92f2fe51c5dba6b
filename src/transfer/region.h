#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "gpuwire/transfer.h"
#include "memory/buffer.h"
#include "memory/shared_memory.h"
#include "peer/wire.h"

namespace gpuwire::detail {

/// What a descriptor says of a registration. The target compares all of it with its own.
struct RegionIdentity {
  std::uint64_t id = 0;
  std::array<std::uint64_t, 2> key{};
  std::uint64_t size = 0;
  MemoryKind kind = MemoryKind::host;
  std::int32_t gpu = 0;  ///< The owner's index, for device and pinned memory.

  bool on_gpu() const { return kind == MemoryKind::device; }
  /// Takes the same time however much of the key is right.
  bool matches(const RegionIdentity& other) const {
    return ((key[0] ^ other.key[0]) | (key[1] ^ other.key[1])) == 0 && id == other.id &&
           size == other.size && kind == other.kind && gpu == other.gpu;
  }
};

/// Registered memory of this process.
struct Region : RegionIdentity {
  /// Finds out what kind of memory it is. Throws Error unless all of it exists.
  static Region of(void* data, std::size_t bytes);
  static Region allocate(std::size_t bytes, MemoryKind kind, int gpu);

  std::optional<int> usable_by() const {
    return needs_gpu(kind) ? std::optional(gpu) : std::nullopt;
  }

  std::byte* data = nullptr;
  // The engine's allocation that it lies in, if any.
  std::shared_ptr<const SharedMemory> shared;
  std::shared_ptr<const Buffer> device;
};

/// Whether a signal can be stored there, in memory that starts at `address`.
inline bool holds_signal(std::uint64_t address, std::uint64_t size, std::uint64_t offset) {
  return fits(offset, sizeof(std::uint64_t), size) && (address + offset) % 8 == 0;
}

struct Descriptor {
  /// Throws Error. The result refers to `bytes`.
  static Descriptor parse(std::span<const std::byte> bytes);
  Message to_bytes() const;

  std::uint64_t engine = 0;
  std::string_view host;
  std::uint16_t port = 0;
  RegionIdentity region;
};

}  // namespace gpuwire::detail
