#include "protocols/byte_offset/byte_offset.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {

std::uint32_t write_byte_offset_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                       std::uint64_t number, std::byte* to) {
  const ConfiguredHeader header(stage, to);
  header.write(stage.method.byte_offset->fields, number * sample_bytes);
  return header.bytes();
}

}  // namespace gpuwire::detail
