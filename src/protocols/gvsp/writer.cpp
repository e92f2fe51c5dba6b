#include <cmath>

#include "base/clock.h"
#include "gpuwire/error.h"
#include "protocols/field_writer.h"
#include "protocols/gvsp/gvsp.h"

namespace gpuwire::detail {
namespace {

/// Images with standard ids, each between a leader and a trailer.
class GvspWriter final : public HeaderWriter {
 public:
  explicit GvspWriter(const SentStream& stream) : HeaderWriter(stream) {}

  Limits limits() const override { return {.header_bytes = 8, .control_bytes = kLeaderBytes}; }
  /// A camera numbers its frames from 1.
  std::optional<std::int64_t> index_at(std::int64_t /*utc_ns*/) const override { return 1; }

  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    first_index_ = index;
    first_ns_ = utc_ns.value_or(ns_since_1970());
    const double rate = stream_.indices_per_second();
    frame_ns_ = rate != 0 ? 1e9 / rate : 0;
    format_ = stream_.description.pixel_format.value_or(format_of_type());
    height_ = stream_.description.height.value_or(1);
    const std::uint64_t column_bits = std::uint64_t{std::max(format_ >> 16 & 0xff, 1U)} * height_;
    width_ = static_cast<std::uint32_t>(std::uint64_t{stream_.message_bytes} * 8 / column_bits);
    if (stream_.types && stream_.types->input_from_header && format_ >> 31 != 0) {
      throw Error(Layer::config, "GigE Vision has no pixel format for these samples",
                  "Give the stage `send: {type: uint16}`, or another type of a camera.");
    }
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    begin(to, place.index, GvspHeader::kPayload, place.part + 1);
  }

  void open_row(std::int64_t index, const ControlSink& sink) override {
    const auto since = static_cast<double>(index - first_index_) * frame_ns_;
    const std::int64_t time_ns = frame_ns_ != 0 ? first_ns_ + std::llround(since) : ns_since_1970();
    std::array<std::byte, kLeaderBytes> packet{};
    begin(packet.data(), index, GvspHeader::kLeader, 0)
        .big(4, kImage)
        .big(8, time_ns)
        .big(4, format_)
        .big(4, width_)
        .big(4, height_);
    sink(0, packet);
  }

  void close_row(std::int64_t index, const ControlSink& sink) override {
    std::array<std::byte, 16> packet{};
    begin(packet.data(), index, GvspHeader::kTrailer, stream_.parts() + 1)
        .big(4, kImage)
        .big(4, height_);
    sink(0, packet);
  }

 private:
  static constexpr std::uint32_t kLeaderBytes = 44;
  static constexpr std::uint32_t kImage = 1;

  /// Block ids skip 0 when they wrap.
  static FieldWriter begin(std::byte* to, std::int64_t index, std::uint32_t format,
                           std::uint32_t packet_id) {
    const std::int64_t block_id = floor_mod<std::int64_t>(index - 1, UINT16_MAX) + 1;
    return FieldWriter(to).big(4, block_id).big(4, format << 24 | packet_id);
  }

  /// GenICam's code for grey pixels, or one that it leaves to each maker.
  std::uint32_t format_of_type() const {
    using enum SampleType;
    const SampleType type = stream_.wire_type.value_or(WireType{}).type;
    constexpr std::array kGrey{
        std::pair(uint8, 0x01080001),        std::pair(int8, 0x01080002),
        std::pair(uint10, 0x010a0046),       std::pair(uint12, 0x010c0047),
        std::pair(mono10packed, 0x010c0004), std::pair(mono12packed, 0x010c0006),
        std::pair(uint16, 0x01100007)};
    for (const auto& [listed, code] : kGrey) {
      if (listed == type) return code;
    }
    return 0x81000000 | bits_of(type) << 16;
  }

  std::int64_t first_index_ = 0;
  std::int64_t first_ns_ = 0;
  double frame_ns_ = 0;
  std::uint32_t format_ = 0;
  std::uint32_t width_ = 0;
  std::uint32_t height_ = 0;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_gvsp_writer(const SentStream& stream) {
  return std::make_unique<GvspWriter>(stream);
}

}  // namespace gpuwire::detail
