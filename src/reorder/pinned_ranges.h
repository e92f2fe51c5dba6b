#pragma once

#include <array>
#include <span>

#include "memory/cuda.h"

namespace gpuwire::detail {

/// Remembers the pinned allocations that packets have lain in. One copy cannot read across two.
class PinnedRanges {
 public:
  /// The allocation that holds all of those bytes. Empty if there is none, or it is not pinned.
  std::span<const std::byte> find(std::span<const std::byte> bytes) {
    const auto holds = [&](std::span<const std::byte> range) {
      return bytes.data() >= range.data() &&
             bytes.data() + bytes.size() <= range.data() + range.size();
    };
    for (const std::span<const std::byte> range : known_) {
      if (holds(range)) return range;
    }
    const auto found = cuda::find_allocation(bytes.data());
    if (!found || found->kind != MemoryKind::host_pinned || !holds({found->base, found->bytes}))
      return {};
    return known_[next_++ % known_.size()] = {found->base, found->bytes};
  }
  /// Call when an allocation may have been freed.
  void forget() { known_ = {}; }

 private:
  std::array<std::span<const std::byte>, 4> known_{};
  std::size_t next_ = 0;
};

}  // namespace gpuwire::detail
