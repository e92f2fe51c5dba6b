#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/notifier.h"

namespace gpuwire::detail {

/// A lock-free queue of the indices of a pool's buffers, for any number of threads at each end.
/// An index is in it at most once, so it is never full.
class IndexQueue {
 public:
  explicit IndexQueue(std::size_t pool_size) : cells_(std::bit_ceil(pool_size + 1)) {}

  void push(std::uint32_t index) {
    // acq_rel carries earlier pops, through whoever held their indices, to the cell's reuse.
    const std::uint64_t turn = tail_.fetch_add(1, std::memory_order_acq_rel);
    // Pairs with the acquire in try_pop, and publishes the buffer's contents.
    cell(turn).store(stamp(turn) | index, std::memory_order_release);
    notifier_.notify();
  }

  std::optional<std::uint32_t> try_pop() {
    for (;;) {
      std::uint64_t turn = head_.load(std::memory_order_acquire);
      const std::uint64_t entry = cell(turn).load(std::memory_order_acquire);
      if ((entry & ~kIndexBits) == stamp(turn)) {
        if (head_.compare_exchange_weak(turn, turn + 1, std::memory_order_acq_rel)) {
          return static_cast<std::uint32_t>(entry);
        }
      } else if (head_.load(std::memory_order_acquire) == turn) {
        return std::nullopt;
      }
    }
  }

  /// Empty at the deadline, or at once when ended().
  std::optional<std::uint32_t> pop(TimePoint deadline) {
    std::optional<std::uint32_t> index;
    notifier_.wait_until(deadline, [&] {
      const bool last_chance = closed();
      index = try_pop();
      return index || last_chance;
    });
    return index;
  }

  /// Waits until pop() would return at once, and takes nothing.
  void wait_until_filled(TimePoint deadline) {
    notifier_.wait_until(deadline, [&] { return !empty() || closed(); });
  }

  void close() {
    // Pairs with closed(): whoever sees it also sees every earlier push.
    closed_.store(true, std::memory_order_release);
    notifier_.notify();
  }
  bool closed() const { return closed_.load(std::memory_order_acquire); }
  bool empty() const { return head_.load() == tail_.load(); }
  /// Exact only while no other thread uses the queue.
  std::size_t size() const {
    const std::uint64_t head = head_.load();
    return tail_.load() - head;
  }
  bool ended() const { return closed() && empty(); }

 private:
  static constexpr std::uint64_t kIndexBits = 0xffffffff;
  static std::uint64_t stamp(std::uint64_t turn) { return (turn + 1) << 32; }
  std::atomic<std::uint64_t>& cell(std::uint64_t turn) {
    return cells_[turn & (cells_.size() - 1)];
  }

  std::vector<std::atomic<std::uint64_t>> cells_;
  std::atomic<bool> closed_{false};
  alignas(64) std::atomic<std::uint64_t> head_{0};
  alignas(64) std::atomic<std::uint64_t> tail_{0};
  Notifier notifier_;
};

}  // namespace gpuwire::detail
