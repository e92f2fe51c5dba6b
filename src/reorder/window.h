#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "gpuwire/reorder.h"
#include "protocols/held_packets.h"
#include "reorder/piece_coverage.h"
#include "reorder/slot_set.h"
#include "reorder/time_axis.h"
#include "reorder/unplaced.h"

namespace gpuwire::detail {

class Protocol;

constexpr std::uint32_t kNoBuffer = UINT32_MAX;

struct Delivery {
  std::uint32_t buffer = 0;
  std::int64_t id = 0;
  std::int64_t index = 0;   ///< On the time axis, of its first slot.
  std::uint32_t count = 0;  ///< Slots present.
  bool follows_resync = false;
  bool withheld = false;
  std::optional<std::int64_t> utc_ns;
  std::int64_t arrival_ns = 0;
  std::optional<std::uint32_t> uncertain_slot;
};

/// Carries out what the window decides.
class WindowSink {
 public:
  virtual ~WindowSink() = default;
  /// A buffer for the window's batch number `batch`, or kNoBuffer.
  virtual std::uint32_t acquire(std::int64_t batch) = 0;
  static constexpr std::size_t kMostAtOnce = 64;

  /// Each of up to kMostAtOnce arrivals has the slot at its own index in `slots`.
  virtual void place(std::span<const Arrival> arrivals, std::uint32_t buffer,
                     const std::uint32_t* slots) = 0;
  /// Looks whether a duplicate's samples differ from those that were placed before it.
  virtual void compare(const Arrival& duplicate, std::uint32_t buffer, std::uint32_t slot) = 0;
  virtual void deliver(const Delivery& delivery, const SlotSet& present) = 0;
};

/// What one burst brought for one batch.
struct Run {
  std::uint32_t count = 0;
  std::uint32_t first_packet = 0;  ///< Indices in the burst.
  std::uint32_t last_packet = 0;
  std::uint32_t lowest_slot = 0;
  std::uint32_t highest_slot = 0;
};

/// When each packet of a push arrived.
struct ArrivalTimes {
  const std::int64_t* each = nullptr;  ///< Null if all have the time below.
  std::int64_t all = 0;

  std::int64_t operator[](std::size_t packet) const { return each != nullptr ? each[packet] : all; }
  ArrivalTimes from(std::size_t packet) const {
    return {each != nullptr ? each + packet : each, all};
  }
};

/// Decides which packet goes where and when a batch is delivered, and keeps the accounts. It never
/// touches samples. docs/reorder.md gives the rules.
///
/// A position is a TimeAxis position, and a batch number is a position divided by the rows of a
/// batch.
class Window {
 public:
  /// Reads `format` again at start(), by when it must be complete.
  Window(const ReorderConfig& config, const StreamFormat& format, HeldPackets& held,
         WindowSink& sink);

  /// What knows the batches' times.
  void set_protocol(const Protocol& protocol) { protocol_ = &protocol; }
  /// The time, for timeouts, of the packets that follow.
  void set_time(TimePoint now) { now_ = now; }

  /// Call before the first admit(), with a value on the time axis that the stream is known to have.
  void start(Int128 value);
  /// Whether a stream started at `first` would go on to place a packet at `next`.
  bool would_accept(Int128 first, Int128 next) const;
  void admit(std::span<const Arrival> arrivals);
  /// Admits the packets up to the first that is not inside the window, and returns how many.
  std::size_t admit_inside(std::span<const Arrival> arrivals);
  enum class Side { behind, inside, ahead, far_ahead };
  Side side_of(const Arrival& arrival);
  std::int64_t position_of(const Arrival& arrival) {
    return axis_.position_of(arrival.time(), highest_);
  }
  /// Counts a packet without looking at where it belongs.
  void count_late(const Arrival& arrival);
  /// The next packet begins a new stream.
  void restart() { must_restart_ = started_; }
  /// The next packet comes after a pause of that many half cycles, were each packet one step.
  void note_silence(double half_cycles);

  /// When the timeout of the oldest open batch began.
  std::optional<TimePoint> oldest_arrival() const;
  /// Delivers the batches whose timeout began at or before `cutoff`.
  void expire(TimePoint cutoff);
  void finish();

  /// Without `received`.
  ReorderCounters counters() const;
  SlotCounters slot_counters() const;
  std::uint64_t silences() const { return silences_; }

  // For bursts that a kernel has already placed. window_claims.cpp has these.
  struct ClaimedBurst {
    std::int64_t first = 0;  ///< runs[i] is for batch first + i.
    std::span<Run> runs;
    std::span<Unplaced> unplaced;
    std::size_t packets = 0;
    bool has_short = false;
  };
  struct Discards {
    std::uint64_t duplicate = 0;
    std::uint64_t late = 0;
  };
  bool is_steady() const { return started_ && suspects_.empty() && early_.empty(); }
  /// Empty unless it is sure that admit() has the effect of admitting each packet in turn, except
  /// that it calls no place() and leaves present() out of date. It corrects the runs.
  std::optional<Discards> judge(const ClaimedBurst& burst) const;
  void admit(std::int64_t first, std::span<const Run> runs, const ArrivalTimes& times,
             std::uint64_t padded, const Discards& discards);

  // For direct placement, with a counter.
  /// The packet that comes next if the stream goes on in order.
  struct InOrder {
    std::int64_t position = 0;
    std::uint64_t raw = 0;
    std::int64_t limit = 0;  ///< Packets in order before this position are placed as they come.
  };
  /// Empty if the window would not simply place it.
  std::optional<InOrder> next_in_order() const;
  void replace_buffer(std::int64_t batch, std::uint32_t buffer) { open(batch).buffer = buffer; }

  std::int64_t base() const { return base_; }
  std::int64_t width() const { return width_; }
  std::int64_t highest() const { return highest_; }
  /// The counter's value at the first slot of base().
  std::uint64_t base_raw() const { return raw_at(base_ * rows_); }
  /// kNoBuffer unless `batch` is open and has a packet.
  std::uint32_t buffer_of(std::int64_t batch) const;
  SlotSet& present(std::int64_t batch) { return open(batch).present; }

 private:
  struct OpenBatch {
    std::uint32_t buffer = kNoBuffer;
    std::uint32_t count = 0;    ///< Slots filled.
    std::uint32_t packets = 0;  ///< Or pieces.
    TimePoint timer;            ///< When its timeout began.
    TimePoint last_arrival;
    std::uint64_t placed_before = 0;  ///< The stage's count at its first packet.
    std::int64_t arrival_ns = 0;
    std::optional<std::uint32_t> uncertain_slot;
    SlotSet present;
  };
  /// The least and greatest of some slots, counted through the rows of all batches.
  struct SlotRange {
    Int128 low;
    Int128 high;
  };

  std::size_t index_of(std::int64_t batch) const { return batch & (open_.size() - 1); }
  OpenBatch& open(std::int64_t batch) { return open_[index_of(batch)]; }
  const OpenBatch& open(std::int64_t batch) const { return open_[index_of(batch)]; }
  std::int64_t batch_of(std::int64_t position) const;
  class Judge;
  bool accepts(std::int64_t first, std::span<const Run> runs) const;
  std::uint64_t raw_at(std::int64_t position) const;
  std::uint64_t missing_since_resync() const;

  void admit(const Arrival& arrival);
  std::size_t fill_open(std::span<const Arrival> arrivals);
  template <bool kPieces>
  std::size_t fill(std::int64_t number, std::span<const Arrival> arrivals);
  void resync(Int128 value);
  void suspect(const Arrival& arrival);
  void dismiss_suspects();
  void place(const Arrival& arrival, std::int64_t position);
  bool make_room(const Arrival& arrival, std::int64_t position);
  void place_early();
  PieceCoverage::Outcome occupy(const Arrival& arrival, std::int64_t number, std::uint32_t slot);
  void count_duplicate(const Arrival& arrival, std::int64_t position, std::uint32_t slot);
  bool count_stale(const Arrival& arrival, std::int64_t position, std::uint64_t& counter);
  void count_placed(OpenBatch& batch, std::uint32_t packets, const SlotRange& range,
                    std::int64_t arrival_ns);
  bool is_short(const Arrival& arrival) const {
    return arrival.bytes < (arrival.cell + 1 == grid_.cells ? last_cell_bytes_ : slot_bytes_);
  }
  void advance_to(std::int64_t base);
  void deliver_oldest();
  void deliver_full();
  void deliver_all();
  void identify(Delivery& delivery);

  const StreamFormat& format_;
  const Protocol* protocol_ = nullptr;
  HeldPackets& held_;
  WindowSink& sink_;
  const std::int64_t width_;
  const bool withhold_;
  const bool has_pieces_;
  /// The released methods number their batches on through a resync.
  const bool ids_continue_;
  std::vector<OpenBatch> open_;
  PieceCoverage coverage_;
  TimePoint now_;

  // Copied from the format at the start.
  Grid grid_;
  std::int64_t rows_;
  std::uint32_t slots_ = 0;
  std::uint32_t slot_bytes_ = 0;
  std::uint32_t last_cell_bytes_ = 0;
  std::int64_t reach_;  ///< A position further than this behind highest_ is suspect.
  std::int64_t reach_ahead_ = 0;
  std::int64_t longest_gap_ = 0;

  TimeAxis axis_;
  bool started_ = false;
  bool must_restart_ = false;
  bool delivered_ = false;
  std::int64_t base_ = 0;
  std::int64_t highest_ = 0;
  SlotRange placed_range_{};
  std::uint64_t packets_since_resync_ = 0;
  std::uint64_t filled_before_resync_ = 0;
  TimePoint last_delivered_arrival_;

  std::uint64_t id_offset_ = 0;
  std::uint64_t next_id_ = 0;
  bool resynced_ = false;  ///< The application has not yet had a batch since the last resync.

  HeldPackets::List suspects_;
  std::uint32_t confirmations_ = 0;  ///< The suspects that are independent of each other.
  /// One packet, or the pieces of one slot, beyond the window. It waits for the window to come.
  HeldPackets::List early_;
  std::int64_t early_position_ = 0;
  std::int64_t stale_run_ = 0;
  std::pair<std::int64_t, std::uint32_t> last_stale_;  ///< Its position and cell.
  bool after_silence_ = false;

  ReorderCounters counters_;  ///< With `missing` up to the last resync.
  std::uint64_t filled_ = 0;
  std::uint64_t silences_ = 0;
};

}  // namespace gpuwire::detail
