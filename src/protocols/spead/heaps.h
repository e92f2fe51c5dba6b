#pragma once

#include <array>
#include <bit>
#include <vector>

#include "protocols/held_packets.h"
#include "protocols/rejections.h"

namespace gpuwire::detail {

/// What a heap's item pointers say about it.
struct SpeadHeap {
  /// A run of the heap's payload that holds samples.
  struct Range {
    std::uint32_t first = 0;
    std::uint32_t end = 0;
  };
  static constexpr std::size_t kMostRanges = 4;

  const RejectReason* reason = nullptr;    ///< Null if it has a slot.
  std::array<std::uint64_t, 2> example{};  ///< The reason's numbers.
  std::uint64_t time = 0;
  std::uint32_t cell = 0;
  std::uint64_t length = 0;
  std::uint64_t item = 0;                   ///< The id of the first that holds samples.
  std::array<Range, kMostRanges> ranges{};  ///< In order. Those not needed are empty.
};

/// The recent heaps, for the packets that have only their heap's count to go by.
class SpeadHeapTable {
 public:
  struct Entry {
    std::uint64_t count = UINT64_MAX;
    std::uint64_t age = 0;  ///< Lower is older.
    bool is_known = false;  ///< The packet with its pointers has come.
    std::uint64_t bytes_seen = 0;
    SpeadHeap heap;
    HeldPackets::List waiting;  ///< The packets that came before that one.
  };

  /// For so many senders, whose heaps may all interleave.
  explicit SpeadHeapTable(std::size_t senders)
      : set_bits_(std::max<int>(kLeastSetBits, static_cast<int>(std::bit_width(senders)))),
        entries_(kWays << set_bits_) {}

  /// The entry of that heap. If there is none, the oldest of a few goes to evict() and is reused.
  template <class Evict>
  Entry& find_or_add(std::uint64_t count, Evict evict) {
    // Senders share out the counts in strides, so the set comes from all of a count's bits.
    Entry* const set = &entries_[(count * 0x9e3779b97f4a7c15 >> (64 - set_bits_)) * kWays];
    Entry* oldest = set;
    for (Entry* entry = set; entry != set + kWays; ++entry) {
      if (entry->count == count) return *entry;
      if (entry->age < oldest->age) oldest = entry;
    }
    evict(*oldest);
    return *oldest = {.count = count, .age = ++clock_};
  }

  std::vector<Entry>& entries() { return entries_; }

 private:
  static constexpr int kLeastSetBits = 11;
  static constexpr std::size_t kWays = 4;

  int set_bits_;
  std::vector<Entry> entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace gpuwire::detail
