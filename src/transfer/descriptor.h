#pragma once
// What an engine hands to its peers. It describes one registration, or the engine with all of them.

#include <string_view>

#include "peer/wire.h"
#include "transfer/region.h"

namespace gpuwire::detail {

struct DescribedRegion {
  RegionIdentity identity;
  std::uint64_t is_read_only = 0;
};

struct Descriptor {
  /// Throws Error. The result refers to `bytes`.
  static Descriptor parse(std::span<const std::byte> bytes);
  Message to_bytes() const;

  bool is_of_engine() const { return !name.empty(); }
  std::vector<DescribedRegion> regions() const;

  std::uint64_t engine = 0;
  std::string_view host;
  std::uint16_t port = 0;
  /// How many fences the engine had seen when it made this. A fence revokes the earlier
  /// generations.
  std::uint64_t generation = 0;
  // Of one registration.
  RegionIdentity region{};
  bool is_read_only = false;
  // Of an engine.
  std::string_view name{};
  std::array<std::uint64_t, 2> key{};
  std::span<const std::byte> packed_regions{};  ///< DescribedRegions, end to end.
};

}  // namespace gpuwire::detail
