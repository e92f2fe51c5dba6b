#include "protocols/field_writer.h"
#include "protocols/vdif/vdif.h"

namespace gpuwire::detail {

/// A frame of one channel, with no extended header.
std::uint32_t write_vdif_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                std::uint64_t number, std::byte* to) {
  const VdifMethod& keys = *stage.method.vdif;
  const std::uint64_t threads = std::max<std::size_t>(keys.threads.size(), 1);
  const std::uint64_t frame = number / threads;
  const std::uint64_t thread = keys.threads.empty() ? 0 : keys.threads[number % threads];
  const std::uint32_t bits = stage.data_types ? bits_of(stage.data_types->input_type) : 8;
  const std::uint32_t is_complex = stage.data_types && stage.data_types->complex ? 1 : 0;
  return FieldWriter(to)
      .little(4, frame / keys.frames_per_second)
      .little(4, frame % keys.frames_per_second)
      .little(4, (32 + sample_bytes) / 8)
      .little(4, is_complex << 31 | (bits - 1) << 26 | thread << 16)
      .little(8, 0)
      .little(8, 0)
      .bytes_written();
}

}  // namespace gpuwire::detail
