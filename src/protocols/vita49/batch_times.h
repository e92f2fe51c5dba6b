#pragma once

#include "protocols/vita49/timeline.h"

namespace gpuwire::detail {

/// Gives each batch its time in UTC, from the timestamp of one of its own packets if it can.
class Vita49BatchTimes {
 public:
  /// `rows` are those of a batch.
  Vita49BatchTimes(const Vita49Timeline& timeline, std::uint32_t rows);

  /// Takes what the timestamps are from a first packet. Unless the config says whether its seconds
  /// count leap seconds, its time of arrival does.
  void set_kind(const Vita49Header& header, std::int64_t arrival_ns,
                std::optional<bool> leap_seconds);
  /// Begins a segment, whose slot 0 has that index. `slot_bytes` is 0 if the timeline is not used.
  void start(Int128 first_index, std::uint32_t slot_bytes);
  /// For each packet whose timestamp is sound.
  void note(const Vita49Timeline::Point& point) {
    if (static_cast<std::uint64_t>(point.slot - noted_slot_) >= rows_) [[unlikely]]
      note_for_batch(point);
  }
  /// For the batch that starts at that index.
  std::optional<std::int64_t> utc_ns(Int128 index) const;

 private:
  [[gnu::noinline]] void note_for_batch(Vita49Timeline::Point point);

  const Vita49Timeline& timeline_;
  const std::uint32_t rows_;
  Vita49Header header_;
  bool has_leap_seconds_ = false;
  Int128 first_index_ = 0;
  std::uint32_t slot_bytes_ = 0;
  std::vector<std::optional<Vita49Timeline::Point>> points_;  ///< A packet of each recent batch.
  std::int64_t noted_slot_ = 0;  ///< The first of the batch that last got one.
};

}  // namespace gpuwire::detail
