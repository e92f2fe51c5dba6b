#pragma once

#include "base/index_queue.h"
#include "gpuwire/transfer.h"

namespace gpuwire::detail {

/// The notifications that the application has yet to take. Short ones need no allocation.
class NotificationQueue {
 public:
  NotificationQueue() {
    for (std::uint32_t i = 0; i < kSlots; ++i) free_.push(i);
  }

  /// False if it is full. From one thread.
  bool push(const std::string& sender, std::uint64_t registration, std::string_view text) {
    const bool is_long = text.size() > Notification::kLongest;
    if (is_long && long_bytes_ + text.size() > kMostLongBytes) return false;
    Notification made{.registration = registration,
                      .sender = sender,
                      .long_text = std::string(is_long ? text : "")};
    made.size = text.copy(made.letters.data(), made.letters.size());
    const auto index = free_.try_pop();
    if (!index) return false;
    long_bytes_ += made.long_text.size();
    slots_[*index] = std::move(made);
    ready_.push(*index);
    return true;
  }

  std::optional<Notification> pop(TimePoint deadline) {
    const auto index = ready_.pop(deadline);
    if (!index) return std::nullopt;
    Notification taken = std::move(slots_[*index]);
    long_bytes_ -= taken.long_text.size();
    free_.push(*index);
    return taken;
  }

 private:
  static constexpr std::size_t kSlots = 4096;
  static constexpr std::size_t kMostLongBytes = std::size_t{64} << 20;

  IndexQueue free_{kSlots};
  IndexQueue ready_{kSlots};
  std::vector<Notification> slots_{kSlots};
  std::atomic<std::size_t> long_bytes_{0};
};

}  // namespace gpuwire::detail
