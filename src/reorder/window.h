#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "gpuwire/reorder.h"
#include "reorder/layout.h"
#include "reorder/slot_set.h"

namespace gpuwire::detail {

constexpr std::uint32_t kNoBuffer = UINT32_MAX;

struct Delivery {
  std::uint32_t buffer = 0;
  std::int64_t id = 0;
  std::uint32_t count = 0;  ///< Packets present.
  bool follows_resync = false;
  bool withheld = false;
};

/// Carries out what the window decides.
class WindowSink {
 public:
  virtual ~WindowSink() = default;
  /// A buffer for the window's batch number `batch`, or kNoBuffer.
  virtual std::uint32_t acquire(std::int64_t batch) = 0;
  virtual void place(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) = 0;
  virtual void deliver(const Delivery& delivery, const SlotSet& present) = 0;
  /// Copies the samples to shelf `shelf`, below Window::kMaxSuspects, and returns where that is.
  virtual const std::byte* shelve(const Arrival& arrival, std::uint32_t shelf) = 0;
};

/// What one burst brought for one batch.
struct Run {
  std::uint32_t count = 0;
  std::uint32_t first_packet = 0;  ///< Indices in the burst.
  std::uint32_t last_packet = 0;
  std::uint32_t lowest_slot = 0;
  std::uint32_t highest_slot = 0;
};

/// Decides which packet goes where and when a batch is delivered, and keeps the accounts. It never
/// touches samples. docs/reorder.md gives the rules.
///
/// Positions and batch numbers here count from the batch of the first packet since the last
/// resync, so a 64-bit counter cannot overflow them.
class Window {
 public:
  static constexpr std::uint32_t kMaxSuspects = 8;

  Window(const Layout& layout, std::uint32_t open_batches, MissingAction missing_action,
         WindowSink& sink);

  /// The time of arrival of the packets that follow.
  void set_time(TimePoint now) { now_ = now; }
  void admit(std::span<const Arrival> arrivals);
  void count_malformed(std::uint64_t packets) { counters_.malformed += packets; }
  /// Call before the memory of admitted packets is reused.
  void shelve_suspects();

  /// When the oldest open batch got its first packet.
  std::optional<TimePoint> oldest_arrival() const;
  /// Delivers batches whose first packet came at or before `cutoff`.
  void expire(TimePoint cutoff);
  void finish();

  ReorderCounters counters() const;

  // For bursts that a kernel has already placed, with no two packets in one slot. runs[i] is for
  // batch first + i. If accepts() holds, admit() has the effect of admitting each packet in turn,
  // except that it calls no place() and leaves present() out of date.
  bool is_steady() const { return started_ && suspect_count_ == 0; }
  bool accepts(std::int64_t first, std::span<const Run> runs) const;
  void admit(std::int64_t first, std::span<const Run> runs);

  std::int64_t base() const { return base_; }
  std::int64_t width() const { return width_; }
  std::int64_t highest() const { return highest_; }
  /// The raw position of the first slot of base().
  std::uint64_t base_raw() const;
  /// kNoBuffer unless `batch` is open and has a packet.
  std::uint32_t buffer_of(std::int64_t batch) const;
  SlotSet& present(std::int64_t batch) { return open(batch).present; }

 private:
  struct OpenBatch {
    std::uint32_t buffer = kNoBuffer;
    std::uint32_t count = 0;
    TimePoint first_arrival;
    SlotSet present;
  };

  OpenBatch& open(std::int64_t batch) { return open_[batch & (open_.size() - 1)]; }
  const OpenBatch& open(std::int64_t batch) const { return open_[batch & (open_.size() - 1)]; }
  std::int64_t batch_of(std::int64_t position) const;
  std::int64_t distance(std::uint64_t from, std::uint64_t to) const;
  std::uint64_t raw_at(std::int64_t position) const;
  std::uint64_t missing_since_resync() const;

  void admit(const Arrival& arrival);
  std::size_t fill_newest(std::span<const Arrival> arrivals);
  void raise_highest(std::int64_t position);
  void start(const Arrival& arrival);
  void resync(const Arrival& arrival);
  void suspect(const Arrival& arrival);
  void dismiss_suspects();
  void follow_suspects(bool restarted);
  void place(const Arrival& arrival, std::int64_t step);
  void count_stale(const Arrival& arrival, std::int64_t step, std::uint64_t& counter);
  void count_placed(OpenBatch& batch, std::uint32_t count, std::int64_t low, std::int64_t high);
  void advance_to(std::int64_t base);
  void deliver_oldest();
  void deliver_full();

  Layout layout_;
  std::int64_t slots_;
  std::int64_t width_;
  std::int64_t reach_;  ///< A counter further than this from highest_ is suspect.
  bool withhold_;
  WindowSink& sink_;
  std::vector<OpenBatch> open_;
  TimePoint now_;

  bool started_ = false;
  bool delivered_ = false;
  std::int64_t base_ = 0;
  std::int64_t highest_ = 0;
  std::uint64_t highest_raw_ = 0;
  std::int64_t lowest_placed_ = 0;
  std::int64_t highest_placed_ = 0;
  std::uint64_t placed_since_resync_ = 0;

  std::uint64_t id_offset_ = 0;
  std::uint64_t next_id_ = 0;
  bool resynced_ = false;  ///< The application has not yet had a batch since the last resync.

  std::array<Arrival, kMaxSuspects> suspects_{};
  std::uint32_t suspect_count_ = 0;
  std::uint32_t shelved_count_ = 0;
  std::int64_t stale_run_ = 0;
  std::uint64_t last_stale_raw_ = 0;

  ReorderCounters counters_;  ///< Without `received`, and with `missing` up to the last resync.
};

}  // namespace gpuwire::detail
