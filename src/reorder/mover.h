#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "reorder/batch_pool.h"
#include "reorder/rows.h"
#include "reorder/side_job.h"
#include "reorder/split_groups.h"
#include "reorder/stage_backlog.h"

namespace gpuwire::detail {

/// What a stage does when it needs an output buffer and none is free.
enum class WaitPolicy {
  none,            ///< Counts an overrun.
  while_buffered,  ///< Waits until its StageBacklog is full, and then only out a scheduling hiccup.
  full,            ///< Waits until the stream stops.
};

/// Moves samples as the window directs. This base finds the buffers and works out what goes where;
/// the CPU and GPU movers fill and deliver them.
class Mover : public WindowSink {
 public:
  /// `working` is memory that the mover reads well.
  Mover(std::shared_ptr<BatchPool> pool, WaitPolicy wait_policy, const Placement& working);

  /// Call when the pool's format is complete for a segment, before anything is placed.
  virtual void start();

  std::uint32_t acquire(std::int64_t batch) override;
  void place(std::span<const Arrival> arrivals, std::uint32_t buffer,
             const std::uint32_t* slots) final;
  void place(const ArrivalRun& run, std::uint32_t buffer, const std::uint32_t* slots,
             std::uint32_t slot_step) final;
  void compare(const Arrival& duplicate, std::uint32_t buffer, std::uint32_t slot) final;
  void pad(std::uint32_t buffer, std::uint32_t slot, std::uint32_t bytes) final;
  void deliver(const Delivery& delivery, const SlotSet& present, SlotNotes& notes) final;

  // For direct placement.
  /// `reserved` gives the buffer that is set aside for a batch, or kNoBuffer.
  void set_reservations(std::function<std::uint32_t(std::int64_t)> reserved) {
    reserved_ = std::move(reserved);
  }
  /// A free buffer that no GPU is using, or kNoBuffer.
  std::uint32_t take_idle();
  /// Frees a buffer that the window does not have, after the moves so far.
  void discard(std::uint32_t buffer);
  /// The packets that were in their slots already.
  std::uint64_t placed_directly() const { return placed_directly_; }

  /// For HeldPackets.
  std::span<std::byte> hold_area() const { return working_.as<std::byte>().first(hold_bytes_); }
  /// A copy runs before the moves that it is committed with, and a comparison after them.
  virtual void add_job(const SideJob& job) = 0;
  /// Whether a duplicate has had other samples than the packet before it. Call after drain().
  virtual bool saw_conflict() const = 0;

  /// Whether a finished batch waits for commit().
  virtual bool holds_delivery() const { return false; }
  /// Starts the work that has been held back for batching.
  virtual void commit() = 0;
  /// Commits, and marks the end of a push.
  virtual void mark() = 0;
  /// How many marks the work has passed. Does not block.
  virtual std::uint64_t passed() = 0;
  /// Waits until it has passed them all.
  virtual void drain() = 0;

  /// For WaitPolicy::while_buffered. Call it before the first packet.
  void set_backlog(StageBacklog& backlog) { backlog_ = &backlog; }
  /// Any thread may call this. From then on, the mover waits only while buffers keep being
  /// released.
  void give_up_waiting() { giving_up_ = true; }

 protected:
  /// Each packet fills its slot, with zeros after it if it is short.
  virtual void fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                          const std::uint32_t* slots) = 0;
  virtual void move_pieces(std::span<const SamplePiece> pieces) = 0;
  /// Where each row fills a slot, `cell` is the first one's buffer × slots + slot.
  virtual void move_rows(const Rows& rows, std::uint32_t cell, std::uint32_t cell_step) = 0;
  /// Writes the mask, zeroes the slots that are not filled, and publishes the batch. The pool's
  /// notes list the filled slots that the mask must leave out.
  virtual void finalize(const Delivery& delivery, const SlotSet& present) = 0;

  /// A free buffer that is safe for this mover to write, or kNoBuffer at the deadline.
  std::uint32_t take(TimePoint deadline);
  /// Orders this mover's later writes after `last_use`, if it can do so without blocking.
  virtual bool order_after(const GpuEvent& last_use) = 0;

  BatchPool& pool() const { return *pool_; }
  const Conversion& conversion() const { return conversion_; }
  /// Where the samples go: the pool's raw buffers, if it converts them itself.
  const MoveTarget& target() const { return target_; }
  bool moves_pieces() const { return pool_->format().fill != SlotFill::packet; }

 private:
  std::uint32_t wait_briefly();
  std::uint32_t wait_at_end();
  void move_piece(const std::byte* samples, std::uint32_t bytes, std::uint64_t offset) {
    move_pieces({{{samples, offset, bytes}}});
  }
  void place_pieces(std::span<const Arrival> arrivals, std::uint32_t buffer,
                    const std::uint32_t* slots);
  void place_piece(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot);
  void add_to_split_group(std::uint64_t output, std::uint32_t skipped, const std::byte* part,
                          std::uint32_t bytes);
  void keep_header(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) const;

  std::shared_ptr<BatchPool> pool_;
  Conversion conversion_;
  MoveTarget target_;
  std::size_t hold_bytes_;
  Buffer working_;  ///< The hold area, and then the split groups' cells.
  std::optional<SplitGroups> split_groups_;
  WaitPolicy wait_policy_;
  std::optional<std::uint32_t> candidate_;  ///< Free, but still in use on the GPU.
  std::function<std::uint32_t(std::int64_t)> reserved_;
  std::uint64_t placed_directly_ = 0;
  StageBacklog* backlog_ = nullptr;
  bool has_waited_in_vain_ = false;  ///< Since give_up_waiting(), and the last buffer that it got.
  Duration wait_budget_;
  TimePoint wait_budget_time_;
  std::atomic<bool> giving_up_{false};
};

}  // namespace gpuwire::detail
