#pragma once

#include <array>
#include <condition_variable>
#include <mutex>

#include "base/clock.h"
#include "gpuwire/reorder.h"

namespace gpuwire::detail {

/// A stage's latest events, until the application takes them. Any thread may use it.
class EventQueue {
 public:
  /// Pushes the oldest out if the queue is full.
  void push(StreamEvent event) {
    const std::scoped_lock lock(mutex_);
    event.number = pushed_++;
    events_[event.number % events_.size()] = event;
    if (pushed_ - taken_ > events_.size()) ++taken_;
    changed_.notify_one();
  }

  /// Empty at the deadline, or at once if the queue is closed and empty.
  std::optional<StreamEvent> pop(TimePoint deadline) {
    std::unique_lock lock(mutex_);
    while (taken_ == pushed_ && !is_closed_ && Clock::now() < deadline)
      changed_.wait_until(lock, deadline);
    if (taken_ == pushed_) return std::nullopt;
    return events_[taken_++ % events_.size()];
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<StreamEvent, 1024> events_{};
  std::uint64_t pushed_ = 0;
  std::uint64_t taken_ = 0;
  bool is_closed_ = false;
};

}  // namespace gpuwire::detail
