#pragma once

#include <vector>

#include "stream/rx/chunk_input.h"

namespace gpuwire::detail {

/// Restores the order of one flow that the kernel has spread over several inputs at random, by the
/// kernel's timestamps. The stage then reads the packets just as it would from one queue.
class ArrivalOrder {
 public:
  void add(ChunkInput& input) { inputs_.push_back({&input}); }
  bool is_used() const { return !inputs_.empty(); }

  /// Has the stage read some packets, and returns how many.
  std::size_t feed(Stage& stage);
  bool can_feed() { return choose().count != 0; }
  /// When the earliest packets that are still unread were polled, or kNever.
  TimePoint unread_since();

 private:
  struct Input {
    ChunkInput* packets = nullptr;
    std::uint64_t last_fed = 0;  ///< `fed_` after its last packet.
  };
  /// Packets of one input, before which no other input can have any.
  struct Turn {
    Input* input = nullptr;
    std::size_t count = 0;
  };

  Turn choose();
  /// Whether the input has had nothing for far longer than chance explains.
  bool is_unused(const Input& input) const;

  std::vector<Input> inputs_;
  std::uint64_t fed_ = 0;
};

}  // namespace gpuwire::detail
