#pragma once

#include <cstdint>

namespace gpuwire::detail {

/// A packet that a speculation kernel has not placed. The host and kernels share this.
struct Unplaced {
  enum class Reason : std::uint32_t {
    malformed,
    outside,    ///< Of the speculation's batches.
    overtaken,  ///< The two packets before it have pushed its batch out of the window.
    taken,      ///< Another packet has its slot.
    contested,  ///< A packet of a later speculation has its slot.
  };
  static constexpr std::uint32_t kEarlierSpeculation = UINT32_MAX;

  std::uint64_t offset = 0;  ///< Of its position, from the speculation's first slot.
  std::uint32_t packet = 0;  ///< Its index in the burst.
  Reason reason = Reason::malformed;
  // For `taken`.
  std::uint32_t occupant = kEarlierSpeculation;  ///< The index of the packet that has the slot.
  std::uint32_t differs = 0;                     ///< Not 0 if that one has other samples.
};

}  // namespace gpuwire::detail
