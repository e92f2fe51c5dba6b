#pragma once

// The heaps of a SPEAD capture, and what its descriptors say.

#include <map>

#include "inspect/survey.h"

namespace gpuwire::detail {

struct SpeadDescriptor {
  std::string name;
  char kind = 0;  ///< 'i', 'u', 'f' or 'c', as in NumPy. 0 if it is no plain number.
  std::uint32_t bits = 0;
  bool is_little_endian = false;
  std::vector<std::uint64_t> shape;
};

struct SurveyedHeap {
  std::map<std::uint64_t, std::uint64_t> immediates;  ///< By id, with the heap count.
  std::map<std::uint64_t, std::uint64_t> item_bytes;  ///< Of the others, but for descriptors.
};

struct SpeadSurvey {
  std::size_t fitting = 0;  ///< Packets.
  std::uint32_t value_bits = 0;
  std::vector<SurveyedHeap> heaps;  ///< Those whose first packet is there, in that order.
  std::map<std::uint64_t, SpeadDescriptor> descriptors;
};

SpeadSurvey survey_spead(const KeptPackets& packets);

}  // namespace gpuwire::detail
