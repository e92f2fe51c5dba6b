#pragma once

// The heaps of a SPEAD capture, and what its descriptors say.

#include <map>

#include "inspect/survey.h"
#include "protocols/spead/descriptors.h"

namespace gpuwire::detail {

struct SurveyedHeap {
  std::map<std::uint64_t, std::uint64_t> immediates;  ///< By id, with the heap count.
  std::map<std::uint64_t, std::uint64_t> item_bytes;  ///< Of the others, but for descriptors.
};

struct SpeadSurvey {
  std::size_t fitting = 0;  ///< Packets.
  std::uint32_t value_bits = 0;
  std::vector<SurveyedHeap> heaps;  ///< Those whose first packet is there, in that order.
  SpeadDescriptors descriptors;
};

SpeadSurvey survey_spead(const KeptPackets& packets);

}  // namespace gpuwire::detail
