#pragma once

#include <array>
#include <atomic>

#include "reorder/stage.h"

namespace gpuwire::detail {

/// The packets that one poller has for a stage. The stage's thread calls all of this.
class StageInput {
 public:
  /// The poller has passed on every packet that arrived before `read_until`.
  explicit StageInput(const std::atomic<TimePoint>& read_until) : read_until_(read_until) {}
  StageInput(const StageInput&) = delete;
  StageInput& operator=(const StageInput&) = delete;
  virtual ~StageInput() = default;

  /// Pairs with the poller's store, which follows its packets. So call this before has_packets().
  TimePoint read_until() const { return read_until_.load(std::memory_order_acquire); }
  virtual bool has_packets() const = 0;
  /// Has the stage read some packets, and returns how many. Given `most`, it reads no more.
  virtual std::size_t feed(Stage& stage, std::optional<std::size_t> most) = 0;
  /// Whether what has been read since the last push is a large part of the poller's room.
  bool needs_push() const {
    return fed() - fed_at_push_ >= std::max<std::size_t>(capacity() / 4, 1);
  }
  /// The poller must not wait for the stage any more.
  virtual void close() = 0;

  void note_push(std::uint64_t push) { fed_by_push_[push % kMostPushes] = fed_at_push_ = fed(); }
  /// The stage has finished with the packets of the pushes up to this one.
  void release_push(std::uint64_t push) { release(fed_by_push_[push % kMostPushes]); }

  /// More than a stage has unfinished at once.
  static constexpr std::size_t kMostPushes = 128;

 protected:
  // These count in the input's own units.
  virtual std::uint64_t fed() const = 0;
  virtual std::size_t capacity() const = 0;
  virtual void release(std::uint64_t until) = 0;

 private:
  const std::atomic<TimePoint>& read_until_;
  std::array<std::uint64_t, kMostPushes> fed_by_push_{};
  std::uint64_t fed_at_push_ = 0;
};

}  // namespace gpuwire::detail
