#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace gpuwire::detail {

/// Indices, and the range of `count` values from `start` that they are expected in.
struct IndicesInRange {
  bool has(std::size_t place) const { return indices[place] - start < count; }

  const std::uint64_t* indices;
  std::uint64_t start;
  std::uint64_t count;
};

/// How many places, from the first on and up to `most`, are in range in both lists.
std::size_t count_in_ranges(const IndicesInRange& one, const IndicesInRange& other,
                            std::size_t most);

/// Copies the indices in 32 bits, and returns whether all are below `end`, which is at most 2^32.
bool try_to_narrow(std::span<const std::uint64_t> indices, std::uint64_t end,
                   std::uint32_t* narrow);

}  // namespace gpuwire::detail
