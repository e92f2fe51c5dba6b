#pragma once

#include <cstdint>

namespace gpuwire::detail {

/// The buffers in front of a stream's stage, where packets wait while the stage cannot take them.
/// Only the thread that feeds the stage calls it.
class StageBacklog {
 public:
  enum class State {
    idle,     ///< There is room, and the stage may sleep for a moment.
    growing,  ///< There is room, and packets are coming that this thread must take in.
    full,     ///< Waiting any longer would lose packets unseen, so the stage should discard some.
  };

  /// Called again and again while the stage waits for an output buffer.
  virtual State hold_packets() = 0;
  /// The packets that the kernel or the NIC has dropped on the way to the stage.
  virtual std::uint64_t dropped_packets() const = 0;

 protected:
  ~StageBacklog() = default;
};

}  // namespace gpuwire::detail
