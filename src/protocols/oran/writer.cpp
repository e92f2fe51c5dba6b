#include "protocols/field_writer.h"
#include "protocols/oran/oran.h"

namespace gpuwire::detail {

/// A packet has one section, with no compression header.
std::uint32_t write_oran_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                std::uint64_t number, std::byte* to) {
  const OranMethod& keys = *stage.method.oran;
  const std::uint32_t blocks = sample_bytes / resource_block_bytes(stage.data_types->input_type);
  const std::uint32_t per_symbol = keys.resource_blocks / blocks;
  const std::uint64_t antennas = std::max<std::size_t>(keys.eaxc_ids.size(), 1);
  const std::uint64_t part = number % per_symbol;
  const std::uint64_t antenna = number / per_symbol % antennas;
  const std::uint64_t symbol = number / per_symbol / antennas;
  const std::uint32_t slots_per_subframe = keys.subcarrier_spacing / 15;
  const std::uint64_t slot = symbol / kOranSymbols;
  const std::uint64_t subframe = slot / slots_per_subframe;
  return FieldWriter(to)
      .big(2, 0x1000)
      .big(2, 12 + sample_bytes)
      .big(2, keys.eaxc_ids.empty() ? 0 : keys.eaxc_ids[antenna])
      .big(1, symbol * per_symbol + part)
      .big(1, 0x80)
      .big(1, keys.direction == OranDirection::downlink ? 0x90 : 0x10)
      .big(1, subframe / kOranSubframes)
      .big(2,
           subframe % kOranSubframes << 12 | slot % slots_per_subframe << 6 | symbol % kOranSymbols)
      .big(4, part << 20 | part * blocks << 8 | blocks)
      .bytes_written();
}

}  // namespace gpuwire::detail
