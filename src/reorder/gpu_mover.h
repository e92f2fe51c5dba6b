#pragma once

#include <array>
#include <utility>
#include <vector>

#include "reorder/gpu_kernels.h"
#include "reorder/mover.h"

namespace gpuwire::detail {

/// What the movers on a GPU share: a CUDA stream, and the order of the work that each commit puts
/// on it. Its GPU must be current for every call.
class GpuMover : public Mover {
 public:
  void start() override;
  void add_job(const SideJob& job) override;
  bool saw_conflict() const override { return conflict_.as<std::uint32_t>()[0] != 0; }

  bool holds_delivery() const override { return !deliveries_.empty(); }
  void commit() final;
  void mark() override;
  std::uint64_t passed() override;
  void drain() override;

 protected:
  static constexpr std::size_t kListLength = 16384;

  /// Without the application's `stream`, it makes one of its own.
  GpuMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy,
           std::optional<CudaStream> stream);

  /// Starts the moves that have been listed. The copying jobs have been started.
  virtual void launch_listed() = 0;
  /// Completes those batches, which are then published.
  virtual void launch_deliveries(std::span<const Delivery> deliveries) = 0;

  void finalize(const Delivery& delivery, const SlotSet& present) override;
  bool order_after(const GpuEvent& last_use) override;
  CudaStream stream() const { return stream_.get(); }
  /// Call first in a destructor, since the work uses the derived class's memory too.
  void wait_for_work() noexcept;

  // Kernels read their moves from lists in pinned memory.
  std::size_t room_in_list() const { return kListLength - listed_; }
  /// Call when kernels have been launched for all of the present list.
  void begin_list();
  /// Needs room_in_list(). The caller must fill them at once.
  Move* add_moves(std::size_t count) { return list() + std::exchange(listed_, listed_ + count); }
  /// Those that have been added since the last call.
  std::span<const Move> take_moves();
  /// For a job that has to follow the deliveries' own kernels.
  void add_late_job(const SideJob& job);

 private:
  static constexpr std::size_t kLists = 16;
  static constexpr std::size_t kMarks = 64;
  static constexpr std::size_t kMostJobs = 4096;  ///< In one launch.

  Move* list() const { return lists_.as<Move>().data() + list_ * kListLength; }
  void launch_jobs(std::vector<SideJob>& jobs);

  Buffer lists_;
  std::array<GpuEvent, kLists> list_read_;
  std::size_t list_ = 0;
  std::size_t launched_ = 0;  ///< Entries of the current list that kernels have been given.
  std::size_t listed_ = 0;
  std::vector<Delivery> deliveries_;

  std::vector<SideJob> joins_;
  std::vector<SideJob> jobs_before_;
  std::vector<SideJob> jobs_after_;
  Buffer job_ring_;
  std::size_t jobs_in_ring_ = 0;
  Buffer conflict_;

  std::array<GpuEvent, kMarks> mark_events_;
  std::uint64_t marks_ = 0;
  std::uint64_t passed_ = 0;

 protected:
  GpuStream stream_;
};

}  // namespace gpuwire::detail
