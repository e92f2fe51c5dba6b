#pragma once

#include <cstdint>
#include <map>
#include <memory_resource>
#include <vector>

#include "memory/buffer.h"

namespace gpuwire::detail {

/// Which bytes of each slot have come, where several packets fill one. Most senders cut a slot into
/// a few equal pieces, and then a bit stands for each. Otherwise a slot has one run of bytes of its
/// own, which is all that pieces in order need, and any further runs in a sorted map.
class PieceCoverage {
 public:
  enum class Outcome { added, completes, overlaps, no_room };

  explicit PieceCoverage(std::size_t slots);

  /// Every slot must be empty.
  void set_slot_bytes(std::uint32_t bytes);

  /// The piece must lie within the slot, and the slot must not be whole yet.
  Outcome add(std::size_t slot, std::uint32_t first, std::uint32_t bytes) {
    Slot& own = slots_[slot];
    if (bytes == slot_bytes_ && own.equal_pieces == 0) return Outcome::completes;
    const std::uint64_t piece = bit_of(first, bytes);
    return piece == 0 || own.equal_pieces == kInRuns ? add_run(slot, first, bytes)
                                                     : add_bits(slot, piece);
  }

  /// The bit that stands for a piece within a slot. 0 unless it is one of the equal pieces.
  std::uint64_t bit_of(std::uint32_t first, std::uint32_t bytes) const {
    return bytes == piece_bytes_ && first % bytes == 0 ? std::uint64_t{1} << first / bytes : 0;
  }
  /// Adds all of those pieces or none. It also says `overlaps` for a slot that has runs.
  Outcome add_bits(std::size_t slot, std::uint64_t pieces) {
    std::uint64_t& own = slots_[slot].equal_pieces;
    if ((own & pieces) != 0) return Outcome::overlaps;
    own |= pieces;
    return own == all_pieces_ ? Outcome::completes : Outcome::added;
  }

  // These are for a slot that is not whole.
  /// Whether any of those bytes has come, or all of them.
  bool overlaps(std::size_t slot, std::uint32_t first, std::uint32_t bytes) const {
    return count_come(slot, first, bytes) != 0;
  }
  bool covers(std::size_t slot, std::uint32_t first, std::uint32_t bytes) const {
    return count_come(slot, first, bytes) == bytes;
  }
  /// How many bytes have come, if they are all at the slot's start. Otherwise 0.
  std::uint32_t leading_bytes(std::size_t slot) const;

  void clear(std::size_t first_slot, std::size_t count);

 private:
  /// In place of the bits, for a slot that has runs.
  static constexpr std::uint64_t kInRuns = UINT64_MAX;

  struct Slot {
    std::uint64_t equal_pieces = 0;
    std::uint32_t first = 0;  ///< Of its own run.
    std::uint32_t end = 0;
    std::uint32_t bytes = 0;  ///< In all of its runs.
  };

  static std::uint64_t key_of(std::size_t slot, std::uint32_t byte) { return slot << 32 | byte; }
  Outcome add_run(std::size_t slot, std::uint32_t first, std::uint32_t bytes);
  void insert(std::size_t slot, std::uint32_t first, std::uint32_t end);
  std::uint32_t count_come(std::size_t slot, std::uint32_t first, std::uint32_t bytes) const;

  std::uint32_t slot_bytes_ = 0;
  std::uint32_t piece_bytes_ = UINT32_MAX;  ///< That value unless the stream has equal pieces.
  bool has_begun_ = false;
  std::uint64_t all_pieces_ = UINT64_MAX;
  std::vector<Slot> slots_;

  Buffer storage_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unsynchronized_pool_resource nodes_{&arena_};
  /// The first byte of each further run, by the key of its end.
  std::pmr::map<std::uint64_t, std::uint32_t> runs_{&nodes_};
};

}  // namespace gpuwire::detail
