#include "protocols/counter/layout.h"

#include <algorithm>

#include "config/derived.h"
#include "protocols/header_fields.h"

namespace gpuwire::detail {

Layout make_layout(const ReorderConfig& config, std::uint64_t num_bufs) {
  Layout layout;
  layout.sequence = to_bits(config.method.sequence_number);
  layout.samples_offset = config.payload_byte_offset;
  layout.trailer_bytes = config.trailer_bytes;
  layout.first_byte = lowest_offset(config);
  layout.end_byte =
      std::max(layout.samples_offset + layout.trailer_bytes, layout.sequence.end_byte());
  if (config.method.batch_number) {
    layout.batch_number = to_bits(*config.method.batch_number);
    layout.end_byte = std::max(layout.end_byte, layout.batch_number.end_byte());
  }
  layout.from_udp_payload = config.offset_base == OffsetBase::udp_payload;
  layout.slots = static_cast<std::uint32_t>(slots_per_batch(config));
  layout.max_raw = config.cyclic_sequence ? num_bufs * layout.slots - 1
                                          : highest_value(config.method.sequence_number);
  return layout;
}

}  // namespace gpuwire::detail
