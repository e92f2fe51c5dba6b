#pragma once

#include <algorithm>

#include "reorder/delivery.h"
#include "reorder/source_table.h"

namespace gpuwire::detail {

/// Says which slots are missing: those between a segment's first and last packet that are neither
/// filled, short nor idle. Slots are numbered in the order of time, through the cells of each row.
class SlotAccounts {
 public:
  struct Range {
    Int128 low;
    Int128 high;
  };

  explicit SlotAccounts(SourceTable& sources) : sources_(sources) {}

  void begin_segment(const Grid& grid);
  /// Call once its last batch has been counted.
  void end_segment();

  /// Those of this segment, counting each piece of a packet.
  std::uint64_t packets() const { return packets_; }
  /// Valid once the segment has a packet.
  const Range& range() const { return range_; }

  void count_packets(std::uint32_t packets, const Range& range) {
    range_ = packets_ == 0
                 ? range
                 : Range{std::min(range_.low, range.low), std::max(range_.high, range.high)};
    packets_ += packets;
  }
  /// Slots of this segment that are not missing.
  void count_filled(std::uint64_t slots) {
    settled_ += slots;
    filled_ += slots;
  }
  void count_short() { ++settled_; }
  void count_idle(std::uint64_t slots) {
    settled_ += slots;
    idle_ += slots;
  }
  /// Slots that an outage took, between two segments.
  void count_outage(std::uint64_t slots);

  /// These go to the counters of each source. They return the slots that are missing.
  std::uint64_t count_batch(std::int64_t number, std::uint32_t count, const SlotSet& filled,
                            const SlotNotes& notes);
  std::uint64_t count_empty_batches(std::uint64_t batches, bool are_idle);

  std::uint64_t missing() const { return missing_before(range_.high + 1, 0); }
  std::uint64_t filled() const { return filled_; }
  std::uint64_t idle() const { return idle_; }
  /// The missing slots before `end`, given how many from there on are filled, short or idle.
  std::uint64_t missing_before(Int128 end, std::uint64_t settled_later) const;

 private:
  std::uint64_t slots_of_each_source() const { return grid_.slots() / sources_.size(); }

  SourceTable& sources_;
  Grid grid_;
  Range range_{};
  std::uint64_t packets_ = 0;
  std::uint64_t settled_ = 0;
  std::uint64_t missing_before_segment_ = 0;
  std::uint64_t filled_ = 0;
  std::uint64_t idle_ = 0;
};

}  // namespace gpuwire::detail
