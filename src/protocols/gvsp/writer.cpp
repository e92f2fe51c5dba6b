#include "protocols/field_writer.h"
#include "protocols/gvsp/gvsp.h"

namespace gpuwire::detail {

/// A payload packet with standard ids. The first block is number 1.
std::uint32_t write_gvsp_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                std::uint64_t number, std::byte* to) {
  const std::uint32_t per_frame = ceil_div(stage.method.gvsp->frame_bytes, sample_bytes);
  return FieldWriter(to)
      .big(2, 0)
      .big(2, number / per_frame % UINT16_MAX + 1)
      .big(1, GvspHeader::kPayload)
      .big(3, number % per_frame + 1)
      .bytes_written();
}

}  // namespace gpuwire::detail
