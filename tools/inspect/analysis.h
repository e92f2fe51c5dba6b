#pragma once

#include "inspect/counter.h"

namespace gpuwire::detail {

/// The packets whose big-endian word at `offset`, under the mask, has the value.
struct Selector {
  std::uint32_t offset = 0;
  std::uint32_t value = 0;
  std::uint32_t mask = 0;

  bool selects(const Head& head) const {
    const auto* word = reinterpret_cast<const std::byte*>(&head.bytes[offset]);
    return head.size >= offset + 4 && (load_be32(word) & mask) == value;
  }
};

/// The first half byte that tells the packets of the commonest size from all the others.
std::optional<Selector> select_by_size(const Heads& heads);

/// Each a packet, and the next of its source.
using Neighbours = std::vector<std::pair<const Head*, const Head*>>;

/// Where, from `first` on, the bytes stop changing as a header's do. Empty if they never do.
std::optional<std::uint32_t> find_samples(const Neighbours& neighbours, std::uint32_t first,
                                          std::uint32_t longest);

struct Gap {
  std::uint64_t after = 0;  ///< The last count before it.
  std::uint64_t packets = 0;
};

struct Continuity {
  std::uint64_t missing = 0;
  std::uint64_t duplicates = 0;
  std::uint64_t out_of_order = 0;
  std::uint64_t restarts = 0;
  std::uint64_t strays = 0;
  std::uint64_t furthest_back = 0;  ///< How far behind the highest count a packet has come.
  std::vector<Gap> gaps;
};

/// What can be learned of a flow from its packets alone.
struct Analysis {
  std::optional<Selector> selector;  ///< If only some of them share the counter.
  std::size_t packets = 0;           ///< Those that do.
  std::uint32_t longest = 0;
  FoundCounter counter;
  Continuity continuity;
  std::optional<std::uint32_t> samples_offset;  ///< Empty if it cannot tell.

  /// The first byte after the counter.
  std::uint32_t counter_end() const {
    return (counter.field.bit_offset + counter.field.bit_width + 7) / 8;
  }
};

/// Empty if nothing in them counts.
std::optional<Analysis> analyse_flow(const Heads& heads);

}  // namespace gpuwire::detail
