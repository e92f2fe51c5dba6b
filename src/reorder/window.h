#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "reorder/piece_coverage.h"
#include "reorder/slot_accounts.h"
#include "reorder/time_axis.h"

namespace gpuwire::detail {

class Protocol;

/// The batches of one segment that are being filled. It gives each packet its slot, and delivers
/// the batches in order. It never touches samples, and never doubts a packet: the Sequencer decides
/// when it moves, and when a segment ends.
///
/// A position is a TimeAxis position, and a batch number is a position divided by the rows of a
/// batch.
class Window {
 public:
  /// What lies at a packet's place.
  enum class Spot { vacant, taken, behind, beyond };

  /// Reads `format` again at each begin_segment().
  Window(const ReorderConfig& config, const StreamFormat& format, SourceTable& sources,
         EventQueue& events, WindowSink& sink);

  /// What knows the batches' times.
  void set_protocol(const Protocol& protocol) { protocol_ = &protocol; }
  /// The time, for timeouts, of the packets that follow.
  void set_time(TimePoint now) { now_ = now; }

  /// Ends any segment, and begins one with a value on the time axis that the stream is known to
  /// have.
  void begin_segment(Int128 value);
  /// Delivers every open batch.
  void end_segment();
  /// The same, for an outage that lasted until this position.
  void end_segment_in_outage(std::int64_t position, std::uint32_t cell);

  /// The usual case: places packets for as long as they take vacant places in one batch that
  /// already has some. Returns how many.
  std::size_t fill(std::span<const Arrival> arrivals);
  /// The same for a run, whose lanes must be in that batch too.
  std::uint32_t fill(const ArrivalRun& run);
  Spot spot_of(const Arrival& arrival, std::int64_t position) const;
  /// Places the packet, or counts why it cannot. It must not be beyond the window.
  void place(const Arrival& arrival, std::int64_t position);
  void count_late(const Arrival& arrival);
  /// Delivers batches until the window includes the position.
  void advance_to_include(std::int64_t position);
  /// The same after a gap, which the positions that follow are measured from.
  void jump_to(std::int64_t position);
  /// The next packet comes after a pause of that many half cycles, were each packet one step.
  void note_silence(double half_cycles);

  /// When the timeout of the oldest open batch began.
  std::optional<TimePoint> oldest_arrival() const;
  /// Delivers that batch.
  void expire_oldest();

  /// Without `received`.
  ReorderCounters counters() const;
  SlotCounters slot_counters() const;
  /// On average so far.
  double slots_per_packet() const {
    return static_cast<double>(accounts_.filled() + 1) / static_cast<double>(counters_.placed + 1);
  }
  std::uint64_t silences() const { return silences_; }
  bool is_after_silence() const { return after_silence_; }
  const SlotAccounts& accounts() const { return accounts_; }

  TimeAxis& axis() { return axis_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t width() const { return width_; }
  std::int64_t base() const { return base_; }
  /// The first position beyond the window.
  std::int64_t end() const { return (base_ + width_) * rows_; }
  std::int64_t highest() const { return highest_; }
  std::int64_t batch_of(std::int64_t position) const;
  /// Whether a batch of this segment has been delivered. Until then the window can also move back.
  bool has_delivered() const { return delivered_; }
  /// Whether the position is beyond the window, inside it, or behind it: 1, 0 or -1.
  int side_of(std::int64_t position) const;

  // For packets that reach their slots without the window: by a speculation, or by direct
  // placement.
  /// The value of a counter at a position.
  std::uint64_t raw_at(std::int64_t position) const;
  /// kNoBuffer unless `batch` is open and has a packet.
  std::uint32_t buffer_of(std::int64_t batch) const;
  std::uint32_t filled_count(std::int64_t batch) const {
    return buffer_of(batch) != kNoBuffer ? open(batch).count : 0;
  }
  SlotSet& present(std::int64_t batch) { return open(batch).filled; }
  void replace_buffer(std::int64_t batch, std::uint32_t buffer) { open(batch).buffer = buffer; }
  /// Accounts for whole packets that are in those slots of the batch, and leaves present() as it
  /// is.
  void count_speculated(std::int64_t batch, std::uint32_t packets, std::uint32_t lowest_slot,
                        std::uint32_t highest_slot, std::int64_t arrival_ns);
  void count_discarded(std::uint64_t duplicate, std::uint64_t late);

 private:
  struct OpenBatch {
    std::uint32_t buffer = kNoBuffer;
    std::uint32_t count = 0;    ///< Of `filled`.
    std::uint32_t packets = 0;  ///< Or pieces.
    bool has_parts = false;     ///< It has had a piece that is less than a slot.
    TimePoint timer;            ///< When its timeout began.
    TimePoint last_arrival;
    std::uint64_t placed_before = 0;  ///< The segment's count at its first packet.
    std::int64_t arrival_ns = 0;
    std::optional<std::uint32_t> uncertain_slot;
    SlotSet filled;
    SlotNotes notes;
  };

  std::size_t index_of(std::int64_t batch) const { return batch & (open_.size() - 1); }
  OpenBatch& open(std::int64_t batch) { return open_[index_of(batch)]; }
  const OpenBatch& open(std::int64_t batch) const { return open_[index_of(batch)]; }
  bool is_settled(const OpenBatch& batch) const {
    return batch.count + batch.notes.idle_slots.size() >= slots_;
  }
  std::uint32_t slot_at(std::int64_t position, std::uint32_t cell) const;
  /// The slot's number in `coverage_`.
  std::size_t in_coverage(std::int64_t batch, std::uint32_t slot) const {
    return index_of(batch) * slots_ + slot;
  }
  StreamEvent event_at(std::int64_t position) const;

  template <bool kPieces>
  std::size_t fill(std::int64_t number, std::span<const Arrival> arrivals);
  /// Where a run's lanes lie in a batch.
  struct RunPlaces {
    std::int64_t batch = 0;
    std::uint32_t row_step = 0;
    std::uint32_t slot_step = 0;
    std::uint32_t count = 0;  ///< The arrivals that stay inside the batch.
  };
  /// Lanes in a row that have pieces of one slot, or slots that lie end to end.
  struct LaneGroup {
    std::uint32_t slot = 0;
    std::uint32_t lanes = 0;
    std::uint32_t slots = 0;
    std::uint64_t pieces = 0;  ///< As PieceCoverage::bit_of() gives them.
  };
  // window_runs.cpp has these.
  RunPlaces locate(const ArrivalRun& run);
  std::uint32_t occupy_slots(const ArrivalRun& run, const RunPlaces& places);
  std::uint32_t occupy_ranges(const ArrivalRun& run, const RunPlaces& places,
                              std::uint32_t& filled);
  std::uint32_t occupy_equal_pieces(const ArrivalRun& run, const RunPlaces& places,
                                    std::uint32_t& filled);
  template <class Occupy>
  std::uint32_t occupy_groups(const ArrivalRun& run, const RunPlaces& places, Occupy occupy);
  std::uint32_t occupy_pieces(const ArrivalRun& run, const RunPlaces& places,
                              std::uint32_t& filled);

  PieceCoverage::Outcome occupy(const Arrival& arrival, std::int64_t number, std::uint32_t slot);
  void mark_short(OpenBatch& batch, std::uint32_t slot, std::uint32_t bytes);
  void mark_idle(std::uint32_t cell, std::int64_t from, std::int64_t to);
  void keep_last_pieces();
  void count_duplicate(const Arrival& arrival, std::int64_t number, std::uint32_t slot);
  void count_placed(OpenBatch& batch, std::uint32_t packets, const SlotAccounts::Range& range,
                    std::int64_t arrival_ns);
  void advance_to(std::int64_t base);
  void deliver_oldest();
  void deliver_settled();
  BatchHeader describe_oldest();
  void count_empties(Delivery& delivery);

  const StreamFormat& format_;
  const Protocol* protocol_ = nullptr;
  SourceTable& sources_;
  EventQueue& events_;
  WindowSink& sink_;
  const std::int64_t width_;
  const std::int64_t rows_;
  const bool withhold_;
  std::vector<OpenBatch> open_;
  PieceCoverage coverage_;
  SlotAccounts accounts_{sources_};
  TimePoint now_;
  // For the run in hand.
  std::vector<std::uint32_t> lane_slots_;
  std::vector<LaneGroup> lane_groups_;

  // Copied from the format when a segment begins.
  Grid grid_;
  std::uint32_t slots_ = 0;
  bool has_pieces_ = false;

  TimeAxis axis_;
  bool delivered_ = false;
  std::int64_t base_ = 0;
  std::int64_t highest_ = 0;
  std::int64_t next_undelivered_ = 0;  ///< Batches from here to base_ were empty.
  std::int64_t idle_batches_ = 0;      ///< Among those.
  TimePoint last_delivered_arrival_;
  std::uint64_t id_offset_ = 0;
  std::uint64_t next_id_ = 0;
  bool has_ended_segment_ = false;  ///< The last segment had packets, and no other has begun.
  bool resynced_ = false;           ///< The application has had no batch of this later segment.
  bool after_silence_ = false;

  ReorderCounters counters_;
  std::uint64_t silences_ = 0;
};

}  // namespace gpuwire::detail
