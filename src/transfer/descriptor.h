#pragma once
// What an engine hands to its peers. It describes one registration, or the engine with all of them.

#include <string_view>

#include "peer/socket.h"
#include "peer/wire.h"
#include "transfer/region.h"

namespace gpuwire::detail {

struct Descriptor {
  using EngineKey = std::array<std::uint64_t, 2>;

  /// Throws Error, and otherwise does not allocate. The result refers to `bytes`.
  static Descriptor parse(std::span<const std::byte> bytes);
  /// Adds to what will be `packed_regions`.
  static void pack_region(Message& packed, const RegionDescription& region);
  Message to_bytes() const;

  bool is_of_engine() const { return key.has_value(); }
  std::vector<RegionDescription> regions() const;
  /// For the descriptor of one registration.
  RegionDescription only_region() const;

  std::uint64_t engine = 0;
  std::string_view host;
  std::uint16_t port = 0;
  /// How many fences the engine had seen when it made this. A fence revokes the earlier
  /// generations.
  std::uint64_t generation = 0;
  std::string_view name{};  ///< The engine's.
  TlsKey tls_key{};
  std::optional<EngineKey> key{};
  std::span<const std::byte> packed_regions{};
};

}  // namespace gpuwire::detail
