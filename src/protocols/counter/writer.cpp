#include "protocols/counter/counter.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {

std::uint32_t write_counter_header(const ReorderConfig& stage, std::uint32_t /*sample_bytes*/,
                                   std::uint64_t number, std::byte* to) {
  const ReorderMethod& method = stage.method;
  const ConfiguredHeader header(stage, to);
  header.write(method.sequence_number, number);
  if (method.batch_number) header.write(*method.batch_number, number / slots_per_batch(stage));
  return header.bytes();
}

}  // namespace gpuwire::detail
