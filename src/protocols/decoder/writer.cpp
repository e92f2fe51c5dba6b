#include <fmt/core.h>

#include "gpuwire/decoder.h"
#include "gpuwire/error.h"
#include "protocols/decoder/decoder.h"
#include "protocols/field_writer.h"

namespace gpuwire::detail {
namespace {

class DecoderWriter final : public HeaderWriter {
 public:
  explicit DecoderWriter(const SentStream& stream)
      : HeaderWriter(stream),
        decoder_(*stream.stage.method.decoder),
        header_bytes_(decoder_.header_bytes()),
        values_(stream, stream.stage.method.axes) {
    if (stream.stage.offset_base != OffsetBase::udp_payload)
      throw refusal("reads whole frames", "Set offset_base to udp_payload.");
  }

  Limits limits() const override { return {.header_bytes = header_bytes_}; }
  std::optional<std::int64_t> index_at(std::int64_t utc_ns) const override {
    return values_.index_at(utc_ns);
  }
  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    values_.start(index, utc_ns);
    for (std::uint32_t cell = 0; cell < stream_.grid.cells; ++cell)
      check_round_trip({index, cell, 0, 0, stream_.packet_bytes});
    for (std::uint32_t part = 0; part < stream_.parts(); ++part) {
      const std::uint32_t offset = part * stream_.packet_bytes;
      check_round_trip({index + 1, stream_.grid.cells - 1, part, offset,
                        std::min(stream_.packet_bytes, stream_.message_bytes - offset)});
    }
  }
  void write(const PacketPlace& place, std::byte* to) const override {
    std::fill_n(to, header_bytes_, std::byte{0});
    decoder_.encode(placement_of(place), {to, header_bytes_});
  }

 private:
  Error refusal(const char* problem, const char* advice) const {
    return {Layer::config,
            fmt::format("reorder '{}' cannot be sent, since its decoder {}", stream_.stage.name,
                        problem),
            advice};
  }

  PacketPlacement placement_of(const PacketPlace& place) const {
    PacketPlacement placement{.values = {static_cast<AxisValue>(values_.on_time(place.index))},
                              .samples_offset = header_bytes_,
                              .samples_bytes = place.bytes,
                              .slot_offset = place.offset};
    std::ranges::copy(values_.of_cell(place.cell), placement.values.begin() + 1);
    return placement;
  }

  /// A header that its own decoder misreads would put samples in a wrong place.
  void check_round_trip(const PacketPlace& place) const {
    const PacketPlacement wanted = placement_of(place);
    std::vector<std::byte> header(header_bytes_);
    if (!decoder_.encode(wanted, header))
      throw refusal("writes no headers", "Override Decoder::encode().");
    if (decoder_.decode(header, header_bytes_ + place.bytes) != wanted) {
      throw refusal("does not read what its encode() writes",
                    "Check that each axis value, size and offset fits its field, and that the "
                    "time axis has its modulus.");
    }
  }

  const Decoder& decoder_;
  std::uint32_t header_bytes_;
  AxisValues values_;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_decoder_writer(const SentStream& stream) {
  return std::make_unique<DecoderWriter>(stream);
}

}  // namespace gpuwire::detail
