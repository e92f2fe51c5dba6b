#pragma once

#include <memory_resource>
#include <span>
#include <unordered_map>
#include <vector>

#include "memory/buffer.h"

namespace gpuwire::detail {

/// A split group is a group of samples whose bytes are split between packets. Its parts are
/// gathered in a cell here, and it is converted once all have come. Nothing is allocated after
/// construction.
class SplitGroups {
 public:
  /// The largest group is a block of bfp16.
  static constexpr std::size_t kCellBytes = 64;
  static constexpr std::size_t kCells = 1 << 16;

  struct SplitGroup {
    std::byte* cell = nullptr;
    std::uint32_t bytes = 0;  ///< Those that have come.
  };

  /// Only the mover reads and writes `cells`.
  explicit SplitGroups(std::span<std::byte> cells);

  /// `key` is the offset of the group's output in the pool. Null if every cell is in use.
  SplitGroup* find_or_add(std::uint64_t key);
  /// The cell stays as it is until recycle().
  void remove(std::uint64_t key);
  void remove_between(std::uint64_t first_key, std::uint64_t end_key);
  /// Call once every move from a removed split group has been started.
  void recycle();

 private:
  Buffer storage_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::unordered_map<std::uint64_t, SplitGroup> open_;
  std::vector<std::byte*> free_;
  std::vector<std::byte*> removed_;
};

}  // namespace gpuwire::detail
