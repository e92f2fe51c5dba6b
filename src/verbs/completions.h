#pragma once

#include "base/clock.h"
#include "base/export.h"
#include "verbs/device.h"

namespace gpuwire::detail {

/// A completion queue that its one thread can poll, or sleep on.
class GPUWIRE_TOOLS_API CompletionQueue {
 public:
  /// With `fields`, IBV_WC_EX_WITH_*, it is polled through extended() instead. Throws Error.
  CompletionQueue(const RdmaDevice& device, std::size_t depth, std::uint64_t fields = 0);

  ibv_cq* get() const { return queue_.get(); }
  ibv_cq_ex* extended() const { return reinterpret_cast<ibv_cq_ex*>(queue_.get()); }
  /// Returns the first entries of `room`. Throws Error if the queue is broken.
  std::span<ibv_wc> poll(std::span<ibv_wc> room);

  /// Readable once a completion has come after arm(), and until take_event().
  int descriptor() const { return channel_->fd; }
  /// False if it was armed already. Otherwise poll once more before sleeping.
  bool arm();
  void take_event();
  /// After an empty poll: returns when another is worth making, which may be at once.
  void rest(TimePoint deadline);

 private:
  VerbsPtr<ibv_comp_channel> channel_;
  VerbsPtr<ibv_cq> queue_;
  bool armed_ = false;
};

}  // namespace gpuwire::detail
