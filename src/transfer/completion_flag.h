#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/buffer.h"

namespace gpuwire::detail {

/// A flag in pinned memory that tells the host of a kernel's end, or a kernel of a transfer's,
/// several microseconds sooner than an event would.
struct CompletionFlag {
  /// Never 0, which stands for none.
  std::uint32_t next_turn() { return ++turn != 0 ? turn : ++turn; }
  /// Pairs with the fence before the copy kernel's store.
  std::uint32_t read() const { return std::atomic_ref(*flag).load(std::memory_order_acquire); }
  void raise() { std::atomic_ref(*flag).store(turn, std::memory_order_release); }

  std::uint32_t* flag;
  std::uint32_t* blocks_done;
  std::uint32_t turn = 0;
};

/// Flags are allocated by the page and never freed, since freeing GPU memory waits for every
/// kernel.
class CompletionFlagPool {
 public:
  struct Return {
    CompletionFlagPool* pool;
    int gpu;
    void operator()(CompletionFlag* completion) const;
  };
  using Handle = std::unique_ptr<CompletionFlag, Return>;

  Handle take(int gpu);

 private:
  struct Page {
    Buffer flags;
    Buffer counters;  // Freed first, which waits for any kernel that still reads a flag.
    std::vector<CompletionFlag> completion_flags;
  };

  std::mutex mutex_;
  std::deque<Page> pages_;
  std::map<int, std::vector<CompletionFlag*>> free_;
};

}  // namespace gpuwire::detail
