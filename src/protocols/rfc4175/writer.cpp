#include <fmt/core.h>

#include "base/posix.h"
#include "config/numbers.h"
#include "protocols/field_writer.h"
#include "protocols/rfc4175/rfc4175.h"

namespace gpuwire::detail {
namespace {

/// Progressive video, with a part of one line in each packet.
class Rfc4175Writer final : public HeaderWriter {
 public:
  explicit Rfc4175Writer(const SentStream& stream)
      : HeaderWriter(stream),
        keys_(*stream.stage.method.rfc4175),
        ssrc_(send_.id.value_or(random_word())) {}

  Limits limits() const override {
    // The fewest whole bytes of one or two pixels may be half of the pixels that share a colour.
    const std::uint32_t groups = std::gcd(keys_.width, keys_.line_bytes);
    const std::uint32_t pixels = keys_.width / groups;
    return {.header_bytes = kRtpFixedBytes + 8,
            .granule = keys_.line_bytes / groups * (pixels <= 2 ? 2 : 1),
            .usual_bytes = kRtpUsualBytes};
  }

  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    parts_ = stream_.parts();
    first_index_ = index;
    frame_ticks_ = kVideoClock / frames_per_second();
    // Without a frame rate a receiver counts the frames, so their timestamps are free to tell time.
    first_ticks_ = static_cast<std::uint32_t>(
        keys_.frame_rate ? floor_div(Int128{index} * kVideoClock * keys_.frame_rate->denominator,
                                     keys_.frame_rate->numerator)
                         : Int128{utc_ns.value_or(0)} * kVideoClock / 1'000'000'000);
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    const std::uint32_t lines = stream_.grid.cells;
    const std::uint64_t sequence =
        (static_cast<std::uint64_t>(place.index) * lines + place.cell) * parts_ + place.part;
    const bool is_last = place.cell + 1 == lines && place.part + 1 == parts_;
    const auto ticks = static_cast<double>(place.index - first_index_) * frame_ticks_;
    FieldWriter(to)
        .big(1, kPlainRtp)
        .big(1, (is_last ? 0x80 : 0) | send_.payload_type)
        .big(2, sequence)
        .big(4, first_ticks_ + static_cast<std::int64_t>(ticks))
        .big(4, ssrc_)
        .big(2, sequence >> 16)
        .big(2, place.bytes)
        .big(2, keys_.line_pairs ? 2 * place.cell : place.cell)
        .big(2, std::uint64_t{place.offset} * keys_.width / keys_.line_bytes);
  }

  std::string describe_media(std::uint16_t port) const override {
    const SampleType type = stream_.wire_type.value_or(WireType{}).type;
    const std::string rate = keys_.frame_rate ? format_ratio(*keys_.frame_rate)
                                              : fmt::format("{:.0f}", frames_per_second());
    return fmt::format(
        "m=video {0} RTP/AVP {1}\r\na=rtpmap:{1} raw/{2}\r\na=fmtp:{1} sampling={3}; width={4}; "
        "height={5}; exactframerate={6}; depth={7}{8}; colorimetry=BT709; PM=2110GPM; "
        "SSN=ST2110-20:2017\r\n",
        port, send_.payload_type, kVideoClock, sampling(bits_of(type)), keys_.width, keys_.height,
        rate, bits_of(type), type == SampleType::fp16 ? "f" : "");
  }

 private:
  double frames_per_second() const {
    const double rate = stream_.indices_per_second();
    return rate != 0 ? rate : 60;
  }

  std::string sampling(std::uint32_t bits) const {
    if (!send_.sampling.empty()) return send_.sampling;
    const auto has_values = [&](std::uint32_t in_pixel) {
      return keys_.line_bytes * 8 == keys_.width * bits * in_pixel;
    };
    if (has_values(3)) return keys_.line_pairs ? "YCbCr-4:2:0" : "RGB";
    if (has_values(2)) return "YCbCr-4:2:2";
    if (has_values(4)) return "RGBA";
    throw Error(Layer::config, "the config does not say what a pixel of the video holds",
                "Give data_types its input_type, and the stage `send: {sampling: YCbCr-4:2:2}`.");
  }

  const Rfc4175Method& keys_;
  std::uint32_t ssrc_;
  std::uint32_t parts_ = 1;
  std::int64_t first_index_ = 0;
  std::uint32_t first_ticks_ = 0;
  double frame_ticks_ = 0;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_rfc4175_writer(const SentStream& stream) {
  return std::make_unique<Rfc4175Writer>(stream);
}

}  // namespace gpuwire::detail
