#include "protocols/field_writer.h"
#include "protocols/vita49/vita49.h"

namespace gpuwire::detail {

/// DIFI's signal data packets, with timestamps that are a microsecond apart in each stream.
std::uint32_t write_vita49_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                  std::uint64_t number, std::byte* to) {
  constexpr std::uint32_t kPacketsPerSecond = 1'000'000;
  constexpr std::uint64_t kPicosecondsPerPacket = 1'000'000;
  const std::vector<std::uint64_t>& ids = stage.method.vita49->stream_ids;
  const std::uint64_t streams = std::max<std::size_t>(ids.size(), 1);
  const std::uint64_t count = number / streams;
  return FieldWriter(to)
      .big(2, 0x18e0 | count % 16)
      .big(2, (Vita49Header::kMostBytes + sample_bytes) / 4)
      .big(4, ids.empty() ? 0 : ids[number % streams])
      .big(4, kDifiOui)
      .big(4, 0)
      .big(4, count / kPacketsPerSecond)
      .big(8, count % kPacketsPerSecond * kPicosecondsPerPacket)
      .bytes_written();
}

}  // namespace gpuwire::detail
