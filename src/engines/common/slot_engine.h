#pragma once

#include <vector>

#include "engines/common/engine.h"

namespace gpuwire::detail {

/// An engine that receives into numbered slots, and lends them.
class SlotEngine : public RxEngine {
 public:
  void release() final {
    for (const std::uint32_t slot : in_hand_) give_back(slot);
    in_hand_.clear();
    views_.clear();
    if (free_.empty()) return;
    recycle(free_);
    free_.clear();
  }
  std::uintptr_t keep(std::uint32_t buffer) final {
    ++holds_[buffer - 1];
    return buffer - 1;
  }
  void give_back(std::uintptr_t slot) final {
    if (--holds_[slot] == 0) free_.push_back(static_cast<std::uint32_t>(slot));
  }

 protected:
  static constexpr std::size_t kViewsAtOnce = 256;

  explicit SlotEngine(std::size_t slots) : holds_(slots) {
    in_hand_.reserve(slots);
    free_.reserve(slots);
    views_.reserve(kViewsAtOnce);
  }

  /// For a slot that has been filled. Returns its PacketView::buffer.
  std::uint32_t take(std::uint32_t slot) {
    holds_[slot] = 1;
    in_hand_.push_back(slot);
    return slot + 1;
  }
  /// Nothing uses these any more.
  virtual void recycle(std::span<const std::uint32_t> slots) = 0;

  std::vector<PacketView> views_;

 private:
  std::vector<std::uint8_t> holds_;
  std::vector<std::uint32_t> in_hand_;
  std::vector<std::uint32_t> free_;
};

}  // namespace gpuwire::detail
