#pragma once

#include <cstddef>
#include <cstdint>

namespace gpuwire::detail {

/// Tells an engine where the samples of coming packets belong if they come in order, so that it can
/// receive them there. For the poller's thread.
class SlotTargets {
 public:
  /// Slots that follow one another in a batch.
  struct Slots {
    std::byte* first = nullptr;
    std::size_t count = 0;
  };

  virtual ~SlotTargets() = default;

  /// The slots of up to `most` packets, from the one that will come after `ahead` others. They
  /// count from the end of the last RxEngine::receive(). With none, the engine uses its own memory.
  virtual Slots aim(std::size_t ahead, std::size_t most) = 0;
  /// The NIC has used up the buffer that was aimed at `slot`.
  virtual void note_used(const std::byte* slot) = 0;

  std::uint32_t header_bytes = 0;  ///< Of the engine's packets, before the samples.
  std::uint32_t slot_bytes = 0;    ///< Set before aim() first gives a slot.
};

}  // namespace gpuwire::detail
