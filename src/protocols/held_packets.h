#pragma once

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "protocols/arrival.h"

namespace gpuwire::detail {

/// Arrivals that wait for later packets to show where they belong. Most wait only within one push.
/// The samples of the others are copied to a hold area, since the packets' memory is then reused.
/// Nothing is allocated after construction.
class HeldPackets {
 public:
  static constexpr std::uint32_t kNone = UINT32_MAX;

  /// In order of arrival.
  struct List {
    std::uint32_t head = kNone;
    std::uint32_t tail = kNone;

    bool empty() const { return head == kNone; }
  };

  /// Only the mover reads and writes `hold_area`.
  HeldPackets(std::span<std::byte> hold_area, std::uint32_t kept_header_bytes);

  /// False if there is no room.
  bool add(List& list, const Arrival& arrival);
  const Arrival& front(const List& list) const { return entries_[list.head].arrival; }
  const Arrival& back(const List& list) const { return entries_[list.tail].arrival; }

  std::size_t capacity_bytes() const { return hold_area_.size(); }

  /// Null if `predicate` picks none.
  template <class Predicate>
  const Arrival* find_if(const List& list, Predicate predicate) const {
    for (std::uint32_t at = list.head; at != kNone; at = entries_[at].next) {
      if (predicate(entries_[at].arrival)) return &entries_[at].arrival;
    }
    return nullptr;
  }

  template <class Visit>
  void for_each(const List& list, Visit visit) const {
    for (std::uint32_t at = list.head; at != kNone; at = entries_[at].next)
      visit(entries_[at].arrival);
  }

  /// Empties the list, and then visits what it had. Each arrival is valid until end_packets().
  template <class Visit>
  void release(List& list, Visit visit) {
    for (std::uint32_t at = std::exchange(list, List{}).head; at != kNone;) {
      const std::uint32_t next = entries_[at].next;
      visit(retire(at));
      at = next;
    }
  }

  /// The same for those that `predicate` picks. Neither function may change the list.
  template <class Predicate, class Visit>
  void release_if(List& list, Predicate predicate, Visit visit) {
    for (std::uint32_t at = std::exchange(list, List{}).head; at != kNone;) {
      const std::uint32_t next = std::exchange(entries_[at].next, kNone);
      if (predicate(entries_[at].arrival)) {
        visit(retire(at));
      } else {
        (list.empty() ? list.head : entries_[list.tail].next) = at;
        list.tail = at;
      }
      at = next;
    }
  }

  /// Call when no released arrival is still on its way to the mover.
  void end_packets() {
    if (!retired_.empty()) free_retired();
  }

  /// Call before the packets' memory is reused. copy(to, from, bytes) must run after the moves of
  /// earlier pushes.
  template <class Copy>
  void end_push(Copy copy) {
    end_packets();
    for (const std::uint32_t at : uncopied_) {
      Entry& entry = entries_[at];
      entry.is_listed = false;
      if (entry.block == kNone) continue;
      std::byte* const to = hold_area_.data() + std::size_t{entry.block} * kUnitBytes;
      if (entry.arrival.bytes != 0) copy(to, entry.arrival.samples, entry.arrival.bytes);
      entry.arrival.samples = to;
    }
    uncopied_.clear();
    for (const std::uint32_t block : read_blocks_) free_block(block);
    read_blocks_.clear();
  }

 private:
  static constexpr std::uint32_t kUnitBytes = 512;
  static constexpr std::uint32_t kMostUnits = 65536 / kUnitBytes;

  struct Entry {
    Arrival arrival;
    std::uint32_t next = kNone;
    std::uint32_t block = kNone;  ///< Its first unit of the hold area.
    bool is_listed = false;       ///< In uncopied_.
  };
  struct Block {
    std::uint32_t units = 0;
    std::uint32_t next_free = kNone;
  };

  const Arrival& retire(std::uint32_t at);
  void free_retired();
  std::uint32_t take_block(std::uint32_t units);
  void free_block(std::uint32_t block);

  std::span<std::byte> hold_area_;
  std::uint32_t kept_header_bytes_;
  std::vector<Entry> entries_;
  std::vector<std::byte> headers_;
  std::vector<std::uint32_t> free_entries_;
  std::vector<std::uint32_t> retired_;
  std::vector<std::uint32_t> uncopied_;

  std::vector<Block> blocks_;                              ///< By first unit.
  std::array<std::uint32_t, kMostUnits + 1> free_blocks_;  ///< By size.
  std::vector<std::uint32_t> read_blocks_;  ///< Released, but this push's moves may read them.
  std::uint32_t used_units_ = 0;
  std::uint32_t live_blocks_ = 0;
};

}  // namespace gpuwire::detail
