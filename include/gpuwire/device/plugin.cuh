#pragma once

// What a plug-in's persistent kernel uses to handle packets, with no launch for each burst.

#include "gpuwire/device/primitives.cuh"
#include "gpuwire/plugin.h"

namespace gpuwire::device {

/// One block of a one-dimensional grid. Every thread of the block makes one, and makes every call.
class PluginBlock {
 public:
  GPUWIRE_DEVICE explicit PluginBlock(const gpuwire_settings& settings)
      : stop_(settings.stop),
        stats_(settings.stats + blockIdx.x),
        deadline_ns_(detail::now_ns() + settings.longest_ns) {}

  /// False once the stop flag is up or the deadline has passed. It takes about a microsecond.
  GPUWIRE_DEVICE bool running() const {
    return __syncthreads_or(is_first() && must_end() ? 1 : 0) == 0;
  }

  /// Waits for the queue's next burst, and copies its entry. False once it is not running().
  GPUWIRE_DEVICE bool take(const gpuwire_queue& queue, gpuwire_burst& burst) {
    __shared__ gpuwire_burst taken;
    __syncthreads();
    bool ended = false;
    if (is_first()) {
      const std::uint64_t ticket = detail::fetch_add(queue.tickets, 1);
      entry_ = &queue.ring[ticket & (queue.ring_size - 1)];
      // Pairs with the host's store, which publishes the burst.
      while (!(ended = must_end()) && detail::load_acquire(&entry_->offered) != ticket + 1) {
      }
      if (!ended) taken = *entry_;
    }
    if (__syncthreads_or(ended ? 1 : 0) != 0) return false;
    burst = taken;
    return true;
  }

  /// Frees the burst last taken if it was received, or sends its first `filled` buffers.
  GPUWIRE_DEVICE void give_back(const gpuwire_burst& burst, std::uint32_t filled = 0) const {
    __syncthreads();
    if (!is_first()) return;
    entry_->filled = filled;
    // Pairs with the host's acquiring load. The barrier extends it to every thread's accesses.
    detail::fence(false);
    detail::store_relaxed(&entry_->returned, burst.offered);
  }

  /// Adds what each thread gives to the block's statistics.
  GPUWIRE_DEVICE void count(std::uint64_t jobs, std::uint64_t bytes) {
    __shared__ std::uint64_t sums[2];
    if (is_first()) sums[0] = sums[1] = 0;
    __syncthreads();
    if (jobs != 0) detail::fetch_add(&sums[0], jobs);
    if (bytes != 0) detail::fetch_add(&sums[1], bytes);
    __syncthreads();
    if (is_first())
      detail::store_pair(&stats_->jobs_processed, jobs_ += sums[0], bytes_ += sums[1]);
  }

 private:
  GPUWIRE_DEVICE static bool is_first() { return detail::Group<Scope::block>::rank() == 0; }
  GPUWIRE_DEVICE bool must_end() const {
    return *static_cast<const volatile std::uint32_t*>(stop_) != 0 ||
           detail::now_ns() >= deadline_ns_;
  }

  const std::uint32_t* stop_;
  gpuwire_stats* stats_;
  std::uint64_t deadline_ns_;
  // Only the first thread's count.
  gpuwire_burst* entry_ = nullptr;
  std::uint64_t jobs_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace gpuwire::device
