#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "base/clock.h"
#include "gpuwire/transfer.h"
#include "transfer/protocol.h"

namespace gpuwire::detail {

/// The notifications that the target's application has yet to take. Any thread may use it.
class NotificationQueue {
 public:
  enum class Outcome {
    queued,
    queued_and_full,  ///< The sender should pause until there is room again.
    refused,          ///< Senders that did not pause have used up the reserve too.
  };

  /// pop() calls `on_room` when a queue that was full is half empty.
  explicit NotificationQueue(std::function<void()> on_room) : on_room_(std::move(on_room)) {}

  Outcome push(Notification notification) {
    const std::scoped_lock lock(mutex_);
    if (weight_ >= kMostWeight) return Outcome::refused;
    weight_ += notification_weight(notification.text().size());
    waiting_.push_back(std::move(notification));
    arrived_.notify_one();
    is_full_ |= waiting_.size() >= kFullCount || weight_ >= kFullWeight;
    return is_full_ ? Outcome::queued_and_full : Outcome::queued;
  }

  std::optional<Notification> pop(TimePoint deadline) {
    std::unique_lock lock(mutex_);
    while (waiting_.empty() && Clock::now() < deadline) arrived_.wait_until(lock, deadline);
    if (waiting_.empty()) return std::nullopt;
    Notification taken = std::move(waiting_.front());
    waiting_.pop_front();
    weight_ -= notification_weight(taken.text().size());
    if (is_full_ && waiting_.size() <= kFullCount / 2 && weight_ <= kFullWeight / 2) {
      is_full_ = false;
      on_room_();
    }
    return taken;
  }

 private:
  static constexpr std::size_t kFullCount = 4096;
  static constexpr std::size_t kFullWeight = std::size_t{64} << 20;
  /// The rest is for notifications that were on their way, and for the backlog of peers that close.
  static constexpr std::size_t kMostWeight = std::size_t{256} << 20;

  const std::function<void()> on_room_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Notification> waiting_;
  std::size_t weight_ = 0;
  bool is_full_ = false;
};

}  // namespace gpuwire::detail
