#pragma once

#include <cstdint>

#include "base/host_device.h"

namespace gpuwire::detail {

/// Where each slot lies in a batch. Slots are usually whole groups of samples, and all of one size.
/// In a GigE Vision frame the last is shorter, and a group may lie across two.
struct SlotExtents {
  struct Extent {
    std::uint64_t first;
    std::uint32_t bytes;
  };

  std::uint32_t input_bytes = 0;  ///< Of a slot.
  std::uint32_t group_input_bytes = 1;
  std::uint32_t group_output_bytes = 1;
  std::uint64_t batch_bytes = 0;  ///< Of output.

  /// The output of every group that has a byte in the slot.
  GPUWIRE_HD Extent of(std::uint32_t slot) const {
    const std::uint64_t start = std::uint64_t{slot} * input_bytes;
    const std::uint64_t first = start / group_input_bytes * group_output_bytes;
    const std::uint64_t end =
        ceil_div<std::uint64_t>(start + input_bytes, group_input_bytes) * group_output_bytes;
    return {first, static_cast<std::uint32_t>((end < batch_bytes ? end : batch_bytes) - first)};
  }
};

}  // namespace gpuwire::detail
