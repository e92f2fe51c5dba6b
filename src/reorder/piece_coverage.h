#pragma once

#include <cstdint>
#include <vector>

namespace gpuwire::detail {

/// Which bytes of each slot have come, where several packets fill one. A slot has a sorted list of
/// runs, and runs that touch are joined, so pieces that come in order need only the first.
class PieceCoverage {
 public:
  enum class Outcome { added, overlaps, no_room };

  explicit PieceCoverage(std::size_t slots = 0);

  /// `first` is below `end`.
  Outcome add(std::size_t slot, std::uint32_t first, std::uint32_t end) {
    Run& run = runs_[slot];
    if (run.next != 0 || (run.end != 0 && run.end != first)) return insert(slot, first, end);
    if (run.end == 0) run.first = first;
    run.end = end;
    return Outcome::added;
  }
  bool is_whole(std::size_t slot, std::uint32_t bytes) const {
    return runs_[slot].end - runs_[slot].first == bytes;
  }
  /// Whether all of those bytes have come.
  bool covers(std::size_t slot, std::uint32_t first, std::uint32_t end) const;
  void clear(std::size_t first_slot, std::size_t count);

 private:
  struct Run {
    std::uint32_t first = 0;
    std::uint32_t end = 0;   ///< 0 in an empty slot.
    std::uint32_t next = 0;  ///< 0 for none.
  };

  Outcome insert(std::size_t slot, std::uint32_t first, std::uint32_t end);
  std::uint32_t take_spare();
  void give_back(std::uint32_t spare);

  std::vector<Run> runs_;  ///< The first of each slot, and then the spares.
  std::uint32_t free_ = 0;
};

}  // namespace gpuwire::detail
