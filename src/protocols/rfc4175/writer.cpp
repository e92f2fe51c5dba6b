#include "protocols/field_writer.h"
#include "protocols/rfc4175/rfc4175.h"

namespace gpuwire::detail {

/// Progressive video, with a part of one line in each packet.
std::uint32_t write_rfc4175_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                   std::uint64_t number, std::byte* to) {
  const Rfc4175Method& keys = *stage.method.rfc4175;
  const std::uint32_t line_step = keys.line_pairs ? 2 : 1;
  const std::uint32_t per_row = keys.line_bytes / sample_bytes;
  const std::uint32_t per_frame = per_row * ceil_div(keys.height, line_step);
  const auto in_frame = static_cast<std::uint32_t>(number % per_frame);
  const Ratio rate = keys.frame_rate.value_or(Ratio{60});
  return FieldWriter(to)
      .big(1, kPlainRtp)
      .big(1, (in_frame + 1 == per_frame ? 0x80 : 0) | kRtpDynamicType)
      .big(2, number)
      .big(4, number / per_frame * kVideoClock * rate.denominator / rate.numerator)
      .big(4, 1)
      .big(2, number >> 16)
      .big(2, sample_bytes)
      .big(2, std::uint64_t{in_frame / per_row} * line_step)
      .big(2, in_frame % per_row * keys.width / per_row)
      .bytes_written();
}

}  // namespace gpuwire::detail
