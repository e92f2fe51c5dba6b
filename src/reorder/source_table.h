#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "protocols/stream_format.h"
#include "reorder/event_queue.h"

namespace gpuwire::detail {

/// Where each source of a stage is in time, and what has become of its packets. A source is one
/// combination of values on the axes after time, such as an antenna. A stream whose cells are parts
/// of one sender's frame has a single source.
///
/// Any thread may call counters(). The rest is for the thread that feeds the stage.
class SourceTable {
 public:
  /// A stage with more cells than this treats them all as one source.
  static constexpr std::uint32_t kMostSources = 4096;
  static constexpr std::int64_t kNowhere = INT64_MIN;

  SourceTable(const StreamFormat& format, EventQueue& events);

  std::uint32_t size() const { return static_cast<std::uint32_t>(positions_.size()); }
  bool has_several() const { return size() > 1; }
  std::uint32_t source_of(std::uint32_t cell) const { return has_several() ? cell : 0; }

  /// For each source, the position of its latest packet that the window took or is waiting for.
  std::int64_t* positions() { return positions_.data(); }
  std::int64_t position(std::uint32_t source) const { return positions_[source]; }
  /// For a jump in time: the sources that have reached `live_from` are now at `position`.
  void move_live(std::int64_t live_from, std::int64_t position);

  /// A packet of the source has been discarded for its time. A run of those leaves the source out.
  void count_late(std::uint32_t source, const StreamEvent& now);
  bool is_left_out(std::uint32_t source) const { return sources_[source].is_left_out; }
  /// Notices the sources that were left out and have placed a packet since.
  void review(const StreamEvent& now);

  /// Each source gets `slots` more, which count as filled unless count_absent() follows.
  void count_slots(std::uint64_t slots) { add(slots_, slots); }
  void count_absent(std::uint32_t source, std::uint64_t slots, std::uint64_t missing);
  /// Whether it has filled no slot since the last begin_segment().
  bool is_silent(std::uint32_t source) const;
  void begin_segment();

  std::vector<SourceCounters> counters() const;
  /// Names the sources that are worse off than the others.
  std::vector<std::string> warnings() const;

 private:
  using Counter = std::atomic<std::uint64_t>;

  struct Source {
    Counter absent{0};
    Counter missing{0};
    Counter late{0};
    std::atomic<bool> is_left_out{false};
    bool was_left_out = false;
    std::uint64_t filled_before_segment = 0;
    std::uint64_t late_in_a_row = 0;
    std::int64_t position_at_late = kNowhere;
  };

  /// Only one thread writes a counter.
  static void add(Counter& counter, std::uint64_t count) {
    counter.store(counter.load(std::memory_order_relaxed) + count, std::memory_order_relaxed);
  }
  std::string name_of(std::uint32_t source) const;

  EventQueue& events_;
  std::vector<BatchAxis> axes_;  ///< Those after time, in the order that cells count through them.
  std::vector<std::int64_t> positions_;
  std::vector<Source> sources_;
  std::vector<std::uint32_t> left_out_;
  Counter slots_{0};
};

}  // namespace gpuwire::detail
