#include <fmt/core.h>

#include "base/posix.h"
#include "protocols/field_writer.h"
#include "protocols/rtp/rtp.h"

namespace gpuwire::detail {
namespace {

/// The timestamps count the samples of one channel.
class RtpWriter final : public HeaderWriter {
 public:
  explicit RtpWriter(const SentStream& stream)
      : HeaderWriter(stream), ssrc_(send_.id.value_or(random_word())) {}

  Limits limits() const override {
    const std::uint32_t bits = bits_of(stream_.wire_type.value_or(WireType{}).type);
    return {.header_bytes = kRtpFixedBytes,
            .granule = std::lcm(bits * send_.channels, 8U) / 8,
            .usual_bytes = kRtpUsualBytes};
  }
  void start(std::int64_t /*index*/, std::optional<std::int64_t> /*utc_ns*/) override {
    ticks_ = stream_.wire_type ? static_cast<std::uint64_t>(stream_.samples_in_message())
                               : stream_.message_bytes / send_.channels;
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    const auto number = static_cast<std::uint64_t>(place.index);
    FieldWriter(to)
        .big(1, kPlainRtp)
        .big(1, send_.payload_type)
        .big(2, number)
        .big(4, number * ticks_)
        .big(4, ssrc_);
  }

  std::string describe_media(std::uint16_t port) const override {
    using enum SampleType;
    std::string media = fmt::format("m=audio {} RTP/AVP {}\r\n", port, send_.payload_type);
    if (send_.payload_type < kRtpDynamicType) return media;
    const WireType wire = stream_.wire_type.value_or(WireType{});
    if (!stream_.wire_type || !stream_.sample_rate() ||
        (wire.type != uint8 &&
         ((wire.type != int16 && wire.type != int24) || wire.endianness != Endianness::network))) {
      throw Error(
          Layer::config, "SDP describes only audio with a rate, in uint8, int16 or int24",
          "Give data_types such an input_type, and the stage `send: {sample_rate: 48000}`.");
    }
    return fmt::format("{}a=rtpmap:{} L{}/{:.0f}/{}\r\n", media, send_.payload_type,
                       bits_of(wire.type), *stream_.sample_rate(),
                       send_.channels * (wire.is_complex ? 2 : 1));
  }

 private:
  std::uint32_t ssrc_;
  std::uint64_t ticks_ = 1;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_rtp_writer(const SentStream& stream) {
  return std::make_unique<RtpWriter>(stream);
}

}  // namespace gpuwire::detail
