#pragma once

#include <cstdint>
#include <vector>

namespace gpuwire::detail {

/// Which bytes of each slot have come, where several packets fill one. A slot has a sorted list of
/// runs, and runs that touch are joined. Most senders cut a slot into equal pieces, and then a bit
/// for each takes the place of the list.
class PieceCoverage {
 public:
  enum class Outcome { added, completes, overlaps, no_room };

  PieceCoverage(std::size_t slots, std::uint32_t slot_bytes);

  /// The piece must lie within the slot, and the slot must not be whole yet.
  Outcome add(std::size_t slot, std::uint32_t first, std::uint32_t bytes) {
    std::uint64_t& pieces = equal_pieces_[slot];
    if (bytes != piece_bytes_ || first % bytes != 0 || pieces == kInRuns)
      return add_run(slot, first, bytes);
    const std::uint64_t piece = std::uint64_t{1} << first / bytes;
    if ((pieces & piece) != 0) return Outcome::overlaps;
    pieces |= piece;
    return pieces == all_pieces_ ? Outcome::completes : Outcome::added;
  }
  /// Whether all of those bytes have come.
  bool covers(std::size_t slot, std::uint32_t first, std::uint32_t bytes) const;
  void clear(std::size_t first_slot, std::size_t count);

 private:
  /// In equal_pieces_, for a slot that has a list.
  static constexpr std::uint64_t kInRuns = UINT64_MAX;

  struct Run {
    std::uint32_t first = 0;
    std::uint32_t end = 0;   ///< 0 in an empty slot.
    std::uint32_t next = 0;  ///< 0 for none.
  };

  Outcome add_run(std::size_t slot, std::uint32_t first, std::uint32_t bytes);
  void learn(std::uint32_t first, std::uint32_t bytes);
  Outcome insert(std::size_t slot, std::uint32_t first, std::uint32_t end);
  std::uint32_t take_spare();
  void give_back(std::uint32_t spare);

  std::uint32_t slot_bytes_;
  std::uint32_t piece_bytes_ = UINT32_MAX;  ///< That value unless the stream has equal pieces.
  bool has_begun_ = false;
  std::uint64_t all_pieces_ = UINT64_MAX;
  std::vector<std::uint64_t> equal_pieces_;  ///< For each slot.
  std::vector<Run> runs_;                    ///< The first of each slot, and then the spares.
  std::uint32_t free_ = 0;
  std::size_t spares_in_use_ = 0;
};

}  // namespace gpuwire::detail
