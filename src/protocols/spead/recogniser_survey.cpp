#include "protocols/spead/recogniser_survey.h"

namespace gpuwire::detail {

SpeadSurvey survey_spead(const KeptPackets& packets) {
  SpeadSurvey survey;
  for (const KeptPacket* packet : packets) {
    const SpeadItems items(packet->payload(), packet->payload().size());
    if (items.value_bits == 0) continue;
    survey.descriptors.read(packet->payload(), packet->payload().size());
    ++survey.fitting;
    survey.value_bits = items.value_bits;
    if (items.immediates.at(kSpeadPayloadOffset) != 0) continue;
    SurveyedHeap& heap = survey.heaps.emplace_back(SurveyedHeap{items.immediates});
    std::erase_if(heap.immediates, [](const auto& item) {
      return item.first <= kSpeadStreamControl && item.first != kSpeadHeapCount;
    });
    for (const auto& [id, first, end] : items.extents) {
      if (id > kSpeadStreamControl && end > first) heap.item_bytes[id] = end - first;
    }
  }
  for (SurveyedHeap& heap : survey.heaps) {
    for (auto& [id, value] : heap.immediates)
      value = swap_low_bytes(value, survey.descriptors.bytes_to_swap(id));
  }
  return survey;
}

}  // namespace gpuwire::detail
