#pragma once

#include <array>
#include <atomic>

#include "reorder/stage.h"

namespace gpuwire::detail {

/// What a poller tells the stages that it feeds.
struct PollerStatus {
  /// Every packet that arrived before this has been passed on to its stage.
  std::atomic<TimePoint> flushed_until{kAtOnce};
  /// It is waiting for room, and cannot wait much longer without losing packets.
  std::atomic<bool> is_full{false};
  std::atomic<std::uint64_t> kernel_drops{0};
};

/// The packets that one poller has for a stage. The stage's thread calls all of this.
class StageInput {
 public:
  explicit StageInput(const PollerStatus& poller) : poller_(poller) {}
  StageInput(const StageInput&) = delete;
  StageInput& operator=(const StageInput&) = delete;
  virtual ~StageInput() = default;

  /// Pairs with the poller's store, which follows its packets. So call this before has_packets().
  TimePoint read_until() const { return poller_.flushed_until.load(std::memory_order_acquire); }
  virtual bool has_packets() const = 0;
  /// Whether this input has no room left, and neither has what lies in front of its poller.
  bool is_full() const { return poller_.is_full && !has_room(); }
  std::uint64_t kernel_drops() const { return poller_.kernel_drops; }
  /// Has the stage read some packets, and returns how many. Given `most`, it reads no more, apart
  /// from packets that it places at once.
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
  virtual bool has_room() const = 0;

 private:
  const PollerStatus& poller_;
  std::array<std::uint64_t, kMostPushes> fed_by_push_{};
  std::uint64_t fed_at_push_ = 0;
};

}  // namespace gpuwire::detail
