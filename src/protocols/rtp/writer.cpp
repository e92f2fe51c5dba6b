#include "protocols/field_writer.h"
#include "protocols/rtp/rtp.h"

namespace gpuwire::detail {

std::uint32_t write_rtp_header(const ReorderConfig& /*stage*/, std::uint32_t /*sample_bytes*/,
                               std::uint64_t number, std::byte* to) {
  constexpr std::uint32_t kTicksPerPacket = 48;
  return FieldWriter(to)
      .big(1, kPlainRtp)
      .big(1, kRtpDynamicType)
      .big(2, number)
      .big(4, number * kTicksPerPacket)
      .big(4, 1)
      .bytes_written();
}

}  // namespace gpuwire::detail
