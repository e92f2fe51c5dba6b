#include "protocols/field_writer.h"
#include "protocols/spead/spead.h"

namespace gpuwire::detail {

/// SPEAD-64-48, with all of a heap's item pointers in each of its packets.
std::uint32_t write_spead_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                 std::uint64_t number, std::byte* to) {
  constexpr std::uint64_t kSamplesItem = 0x4300;
  const SpeadMethod& keys = *stage.method.spead;
  const std::uint32_t per_heap = keys.heap_bytes / sample_bytes;
  std::uint64_t heap_count = number / per_heap;
  FieldWriter own(to + 16);  // The heap counter goes first, once it is known.
  const auto immediate = [&](std::uint64_t id, std::uint64_t value) {
    own.big(2, 0x8000 | id).big(6, value);
  };
  for_each_axis_value(keys.axes, heap_count, [&](const AxisConfig& axis, std::uint64_t value) {
    if (axis.item == kSpeadHeapCount) heap_count = value;
    if (axis.item != kSpeadHeapCount) immediate(*axis.item, value);
  });
  immediate(kSpeadHeapLength, keys.heap_bytes);
  immediate(kSpeadPayloadOffset, number % per_heap * sample_bytes);
  immediate(kSpeadPayloadLength, sample_bytes);
  own.big(2, kSamplesItem).big(6, 0);
  FieldWriter(to)
      .big(6, 0x530402060000)
      .big(2, 1 + own.bytes_written() / 8)
      .big(2, 0x8000 | kSpeadHeapCount)
      .big(6, heap_count);
  return 16 + own.bytes_written();
}

}  // namespace gpuwire::detail
