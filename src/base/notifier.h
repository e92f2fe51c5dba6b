#pragma once

#include <atomic>
#include <cstdint>

#include "base/clock.h"

namespace gpuwire::detail {

/// Lets threads sleep until a lock-free condition holds. notify() makes a system call only when
/// someone sleeps.
class Notifier {
 public:
  /// Call after making the condition true.
  void notify() {
    // Pairs with wait_until: either this sees the sleeper, or its futex sees the new count.
    rings_.fetch_add(1, std::memory_order_seq_cst);
    if (sleepers_.load(std::memory_order_seq_cst) != 0) wake();
  }

  /// Returns false if the deadline passes first.
  template <class Condition>
  bool wait_until(TimePoint deadline, Condition condition) {
    for (;;) {
      const std::uint32_t seen = rings_.load(std::memory_order_seq_cst);
      if (condition()) return true;
      if (Clock::now() >= deadline) return false;
      sleepers_.fetch_add(1, std::memory_order_seq_cst);
      sleep(seen, deadline);
      sleepers_.fetch_sub(1, std::memory_order_relaxed);
    }
  }

 private:
  void wake();
  void sleep(std::uint32_t seen, TimePoint deadline);

  std::atomic<std::uint32_t> rings_{0};
  std::atomic<std::uint32_t> sleepers_{0};
};

}  // namespace gpuwire::detail
