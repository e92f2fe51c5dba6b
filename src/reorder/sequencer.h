#pragma once

#include "protocols/held_packets.h"
#include "reorder/arrival_clock.h"
#include "reorder/window.h"

namespace gpuwire::detail {

/// Stands before the window, and holds each packet whose meaning only later packets can show. It
/// moves the window, and ends segments, when most of the live sources call for that.
/// docs/reorder.md gives the rules. It holds three kinds of packet:
///
/// - A *leader* lies a little beyond the window. It waits for the window to come.
/// - A *repeat* is for a place that has been filled or delivered. It is a copy, a late packet, or
///   the start of a new acquisition.
/// - A *jump* lies far from the window, or between two steps of the time axis. It is a stray, the
///   first packet after an outage or a restart, or from a source whose clock is wrong.
class Sequencer {
 public:
  /// `has_clock` says that each packet has its own time of arrival.
  Sequencer(const ReorderConfig& config, const StreamFormat& format, bool has_clock,
            HeldPackets& held, SourceTable& sources, Window& window);

  /// Ends any segment, and begins one with a value on the time axis that the stream is known to
  /// have.
  void begin_segment(Int128 value);
  /// Decides about every packet that it holds, and delivers every batch.
  void end_segment();
  /// Whether a segment begun at `first` would go on to place a packet at `next`.
  bool would_accept(Int128 first, Int128 next) const;

  void admit(std::span<const Arrival> arrivals);
  /// Admits the run's first arrivals, as far as Window::fill() takes them, and returns how many.
  std::uint32_t admit(const ArrivalRun& run);
  /// Admits the packets up to the first that is not inside the window, and returns how many.
  std::size_t admit_inside(std::span<const Arrival> arrivals);
  enum class Side { behind, inside, ahead, far_ahead };
  Side side_of(const Arrival& arrival);
  std::int64_t position_of(const Arrival& arrival) {
    return window_.axis().position_of(arrival.time(), window_.highest());
  }

  /// Delivers the batches whose timeout began at or before `cutoff`.
  void expire(TimePoint cutoff);
  bool holds_repeats() const { return !repeats_.list.empty(); }
  /// How long a silence must be to count as a pause.
  Duration pause() const { return Duration(clock_.pause_ns(window_.accounts().packets())); }
  /// Decides about the repeats without that packet.
  void settle_repeats();

  /// Whether it holds nothing, so that the window alone decides about the next packet inside it.
  bool is_steady() const {
    return has_begun_ && leaders_.list.empty() && repeats_.run == 0 && repeats_.list.empty() &&
           jumps_.empty();
  }
  /// A position this far behind the highest, or ahead of it, is a jump.
  std::int64_t reach() const { return reach_; }
  std::int64_t reach_ahead() const { return reach_ahead_; }
  ArrivalClock& clock() { return clock_; }

 private:
  struct Leaders {
    HeldPackets::List list;  ///< Each has its position in place of its time.
    std::int64_t nearest = 0;
    std::int64_t furthest = 0;
    std::uint32_t packets = 0;  ///< Those for different slots.
    std::uint32_t sources = 0;
    std::uint32_t live_sources = 0;
    std::uint64_t placed_before = 0;  ///< The segment's packets when these were counted.
    std::pair<std::int64_t, std::uint32_t> last;
  };
  struct Repeats {
    HeldPackets::List list;  ///< After a pause, it also has the packets that would fill gaps.
    std::uint64_t run = 0;   ///< Those for different slots, even if there was no room to hold them.
    std::uint32_t sources = 0;
    bool follow_pause = false;
    std::pair<std::int64_t, std::uint32_t> last;
  };
  /// The jumps of one source, which agree with each other.
  struct Jump {
    std::uint32_t packets = 0;  ///< Those for different slots.
    std::uint32_t held = 0;
    Int128 first_time = 0;
    Int128 last_time = 0;
    std::uint32_t last_cell = 0;
    std::int64_t offset_from_grid = 0;
    std::int64_t since_ns = 0;
    std::int64_t position_before = 0;  ///< The source's.
    std::uint64_t placed_before = 0;   ///< The segment's packets.
  };
  struct Source {
    Jump jump;
    bool was_off_grid = false;  ///< For longer than jitter explains.
    // The latest counts of leaders and of repeats that included it.
    std::uint64_t leaders_round = 0;
    std::uint64_t repeats_round = 0;
  };

  std::size_t fill(std::span<const Arrival> arrivals);
  void admit(const Arrival& arrival);
  std::int64_t locate(const Arrival& arrival);
  bool is_out_of_reach(const Arrival& arrival, std::int64_t position) const;
  /// A source that has reached this position is live.
  std::int64_t live_from() const { return (window_.base() - window_.width()) * window_.rows(); }
  std::uint32_t count_live(bool with_jumpers) const;
  void readmit(HeldPackets::List& list);

  void pass(const Arrival& arrival, std::int64_t position);
  void count_leader(const Arrival& held);
  bool is_window_flowing() const;
  bool are_leaders_followed() const;
  void place_leaders();
  void flush_leaders();

  void hold_repeat(const Arrival& arrival, std::int64_t position, bool is_repeat);
  bool are_most_repeating() const;
  void follow_repeats();
  void dismiss_repeats();

  // sequencer_jumps.cpp has these.
  void hold_jump(const Arrival& arrival, std::int64_t offset_from_grid);
  bool agree(const Jump& a, const Jump& b) const;
  /// Follows the jumps that agree with the source's, if there are enough. With `is_final`, no more
  /// can be waited for.
  bool try_to_follow(std::uint32_t source, bool is_final, bool needs_majority);
  void take_for_jitter();
  void forget_jumps();
  void dismiss_jump(std::uint32_t source);
  void review_jumps();

  const StreamFormat& format_;
  const bool trusts_pauses_;
  const std::int64_t reach_;
  HeldPackets& held_;
  SourceTable& sources_;
  Window& window_;
  std::int64_t reach_ahead_ = 0;
  std::int64_t longest_gap_ = 0;
  bool has_begun_ = false;
  ArrivalClock clock_;

  std::vector<Source> states_;
  std::uint64_t leaders_round_ = 1;
  std::uint64_t repeats_round_ = 1;
  Leaders leaders_;
  Repeats repeats_;
  HeldPackets::List jumps_;
  std::vector<std::uint32_t> jumpers_;  ///< The sources that have any.
  std::size_t jump_bytes_ = 0;
  std::int64_t last_jump_ns_ = 0;
  std::int64_t reviewed_base_ = 0;
};

}  // namespace gpuwire::detail
