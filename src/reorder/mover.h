#pragma once

#include <atomic>
#include <memory>

#include "reorder/batch_pool.h"
#include "reorder/conversion.h"
#include "reorder/window.h"

namespace gpuwire::detail {

/// What a stage does when it needs an output buffer and none is free.
enum class Patience {
  none,   ///< Counts an overrun.
  brief,  ///< Waits out a scheduling hiccup, but not an application that is too slow.
  full,   ///< Waits until the stream stops.
};

/// Moves samples as the window directs. This base finds the buffers; the CPU and GPU movers fill
/// and deliver them.
class Mover : public WindowSink {
 public:
  Mover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience);

  std::uint32_t acquire(std::int64_t batch) override;

  /// Starts the work that has been held back for batching.
  virtual void commit() = 0;
  /// Commits, and marks the end of a push.
  virtual void mark() = 0;
  /// How many marks the work has passed. Does not block.
  virtual std::uint64_t passed() = 0;
  /// Waits until it has passed them all.
  virtual void drain() = 0;

  /// Any thread may call this: from now on, full patience lasts only while buffers keep coming.
  void give_up_waiting() { giving_up_ = true; }

 protected:
  /// A free buffer that is safe for this mover to write, or kNoBuffer at the deadline.
  std::uint32_t take(TimePoint deadline);
  /// Orders this mover's later writes after `last_use`, if it can do so without blocking.
  virtual bool order_after(const GpuEvent& last_use) = 0;

  BatchPool& pool() const { return *pool_; }
  const Conversion& conversion() const { return conversion_; }

 private:
  std::uint32_t wait_briefly();

  std::shared_ptr<BatchPool> pool_;
  Conversion conversion_;
  Patience patience_;
  std::optional<std::uint32_t> candidate_;  ///< Free, but still in use on the GPU.
  Duration allowance_;
  TimePoint allowance_time_;
  std::atomic<bool> giving_up_{false};
};

}  // namespace gpuwire::detail
