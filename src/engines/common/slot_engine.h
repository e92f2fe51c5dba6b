#pragma once

#include <vector>

#include "engines/common/engine.h"

namespace gpuwire::detail {

/// An engine that receives into numbered slots, and lends them.
class SlotEngine : public RxEngine {
 public:
  void release() final {
    for (const std::uint32_t slot : in_hand_) drop_hold(slot);
    in_hand_.clear();
    views_.clear();
    if (!free_.empty()) recycle(free_);
    free_.clear();
    replenish();
  }
  void keep(std::span<const PacketView> views, std::uintptr_t* loans) final {
    for (const PacketView& view : views) ++holds_[*loans++ = view.buffer - 1];
  }
  void give_back(std::span<const std::uintptr_t> loans) final {
    for (const std::uintptr_t slot : loans) drop_hold(static_cast<std::uint32_t>(slot));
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
  /// Gives the NIC what buffers it has room for.
  virtual void replenish() {}

  std::vector<PacketView> views_;

 private:
  void drop_hold(std::uint32_t slot) {
    if (--holds_[slot] == 0) free_.push_back(slot);
  }

  std::vector<std::uint8_t> holds_;
  std::vector<std::uint32_t> in_hand_;
  std::vector<std::uint32_t> free_;
};

}  // namespace gpuwire::detail
