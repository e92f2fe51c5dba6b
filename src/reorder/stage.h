#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "reorder/device_intake.h"
#include "reorder/gate.h"
#include "reorder/mover.h"

namespace gpuwire::detail {

struct StageSpec {
  ReorderConfig config;  ///< Valid, with reorder_type decided.
  Placement output;      ///< Usable by a GPU if the stage runs on one.
  std::size_t buffers = 0;
  std::size_t buffer_bytes = 0;
  std::size_t cycle_buffers = 0;  ///< The region's num_bufs as configured, for cyclic_sequence.
  bool packets_on_device = false;
  Patience patience = Patience::none;
  Duration timeout{};  ///< 0 for none.
};

/// Decides `auto`: the GPU if packets or batches are in its memory, or if batches are pinned.
ReorderType choose_backend(ReorderType asked, MemoryKind packets, MemoryKind output);

/// One reorder stage. One thread feeds it; any may take batches and read counters.
class Stage {
 public:
  Stage(const StageSpec& spec, Notes* notes);

  /// Returns the number of pushes so far. The packets are in use until completed() reaches it.
  std::uint64_t push(std::span<const Packet> packets, TimePoint now);
  std::uint64_t completed();
  void drain();
  /// When expire() will next have something to deliver.
  TimePoint next_timeout() const;
  void expire(TimePoint now);
  void finish();

  /// Advice if packets were refused for their length. For the feeding thread, after finish().
  void explain(Notes& notes) const;

  // For any thread.
  BatchPool& pool() const { return *pool_; }
  const StageSpec& spec() const { return spec_; }
  ReorderCounters counters() const;
  void give_up_waiting() { mover_->give_up_waiting(); }
  /// Bursts that went the fast way for packets in device memory.
  std::uint64_t claimed_bursts() const { return intake_ ? intake_->claimed_bursts() : 0; }

 private:
  using Snapshot = std::array<std::uint64_t, sizeof(ReorderCounters) / sizeof(std::uint64_t)>;

  void admit_from_host(std::span<const Packet> packets);
  void publish_counters();

  StageSpec spec_;
  std::optional<int> gpu_;
  Layout layout_;
  std::shared_ptr<BatchPool> pool_;
  std::unique_ptr<Mover> mover_;
  Window window_;
  Gate gate_;
  std::unique_ptr<DeviceIntake> intake_;
  std::uint64_t pushes_ = 0;
  bool finished_ = false;
  std::array<std::atomic<std::uint64_t>, std::tuple_size_v<Snapshot>> published_{};
};

}  // namespace gpuwire::detail
