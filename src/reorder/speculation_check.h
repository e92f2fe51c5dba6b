#pragma once

// Whether a burst that a kernel has placed in no order comes out as it would packet by packet.

#include "reorder/sequencer.h"
#include "reorder/unplaced.h"

namespace gpuwire::detail {

/// What one burst brought for one batch.
struct Run {
  std::uint32_t count = 0;
  std::uint32_t first_packet = 0;  ///< Indices in the burst.
  std::uint32_t last_packet = 0;
  std::uint32_t lowest_slot = 0;
  std::uint32_t highest_slot = 0;
};

struct SpeculatedBurst {
  std::int64_t first = 0;  ///< runs[i] is for batch first + i.
  std::span<Run> runs;
  std::span<Unplaced> unplaced;
  std::size_t packets = 0;
  Int128 modulus = 0;  ///< Of the counter.
};

struct Discards {
  std::uint64_t duplicate = 0;
  std::uint64_t late = 0;
};

/// Empty unless it is sure that counting the runs and these discards has the effect of admitting
/// each packet in turn. The sequencer must be steady. It corrects the runs.
std::optional<Discards> check_speculation(const Sequencer& sequencer, const Window& window,
                                          const SpeculatedBurst& burst);

}  // namespace gpuwire::detail
