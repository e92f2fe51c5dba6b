#include <fmt/core.h>

#include "engines/capture/records.h"
#include "packet/frame.h"

namespace gpuwire::detail {
namespace {

class PcapReader final : public RecordReader {
 public:
  explicit PcapReader(CaptureInput& input) : input_(input) {
    constexpr std::size_t kFileHeaderBytes = 24;
    constexpr std::uint32_t kLinkTypeBits =
        0x03ffffff;  // The rest tells of a frame check sequence.
    const std::span<const std::byte> header = input.peek(kFileHeaderBytes);
    is_big_ = !header.empty() && header[0] == std::byte{0xa1};
    const std::uint32_t magic = header.size() >= 4 ? word(header, 0) : 0;
    const bool is_known = magic == kMicroseconds || magic == kNanoseconds || magic == kModified;
    if (!is_known || header.size() < kFileHeaderBytes) {
      throw Error(Layer::input,
                  fmt::format("cannot read {} as a capture: {}", input.name(),
                              is_known || header.size() < 4 ? "truncated file header"
                                                            : "unknown file format"),
                  "Give a pcap or pcapng file, plain or gzipped. Pipe any other compression's "
                  "output to -.");
    }
    ns_per_tick_ = magic == kNanoseconds ? 1 : 1000;
    header_bytes_ = magic == kModified ? 24 : 16;
    link_type = static_cast<int>(word(header, 20) & kLinkTypeBits);
    input.skip(kFileHeaderBytes);
  }

  bool has_buffered_packet() const override {
    const std::span<const std::byte> next = input_.buffered();
    return next.size() >= header_bytes_ && next.size() - header_bytes_ >= word(next, 8);
  }

  std::optional<CaptureRecord> next() override {
    std::span<const std::byte> record = input_.peek(header_bytes_);
    const std::size_t kept = record.size() == header_bytes_ ? word(record, 8) : 0;
    if (kept > kLongestPacket) {
      end = End::damaged;
      damage = fmt::format("a packet has the impossible length {}", kept);
      return std::nullopt;
    }
    record = input_.peek(header_bytes_ + kept);
    if (record.size() < header_bytes_ + kept) {
      end = record.empty() ? End::clean : End::mid_packet;
      return std::nullopt;
    }
    input_.skip(record.size());
    return CaptureRecord{record.subspan(header_bytes_), *link_type,
                         to_ns(word(record, 0), word(record, 4) * ns_per_tick_),
                         kept < word(record, 12)};
  }

 private:
  static constexpr std::uint32_t kMicroseconds = 0xa1b2c3d4;
  static constexpr std::uint32_t kNanoseconds = 0xa1b23c4d;
  static constexpr std::uint32_t kModified = 0xa1b2cd34;  ///< Its records have longer headers.
  static constexpr std::size_t kLongestPacket = 262144;   ///< As in libpcap.

  std::uint32_t word(std::span<const std::byte> bytes, std::size_t at) const {
    return is_big_ ? load_be32(&bytes[at]) : load_le32(&bytes[at]);
  }

  CaptureInput& input_;
  bool is_big_ = false;
  std::int64_t ns_per_tick_ = 0;
  std::size_t header_bytes_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_pcap(CaptureInput& input) {
  return std::make_unique<PcapReader>(input);
}

}  // namespace gpuwire::detail
