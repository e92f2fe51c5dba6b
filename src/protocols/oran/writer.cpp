#include "protocols/field_writer.h"
#include "protocols/oran/oran.h"

namespace gpuwire::detail {
namespace {

/// A packet has one section, with no compression header.
class OranWriter final : public HeaderWriter {
 public:
  explicit OranWriter(const SentStream& stream)
      : HeaderWriter(stream),
        keys_(*stream.stage.method.oran),
        block_bytes_(*stream.slot_bytes),
        slots_per_subframe_(keys_.subcarrier_spacing / 15) {}

  Limits limits() const override {
    return {.header_bytes = OranHeader::kBytes + 4,
            .granule = block_bytes_,
            .most_sample_bytes = 255 * block_bytes_,
            .indices_per_second = 1000.0 * slots_per_subframe_ * kOranSymbols};
  }
  void start(std::int64_t /*index*/, std::optional<std::int64_t> /*utc_ns*/) override {
    parts_ = stream_.parts();
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    const std::int64_t cycle =
        std::int64_t{256} * kOranSubframes * slots_per_subframe_ * kOranSymbols;
    const auto symbol = static_cast<std::uint32_t>(floor_mod(place.index, cycle));
    const std::uint32_t slot = symbol / kOranSymbols;
    const std::uint32_t subframe = slot / slots_per_subframe_;
    FieldWriter(to)
        .big(2, 0x1000)
        .big(2, OranHeader::kBytes + place.bytes)
        .big(2, keys_.eaxc_ids.empty() ? send_.id.value_or(0) : keys_.eaxc_ids[place.cell])
        .big(1, symbol * parts_ + place.part)
        .big(1, 0x80)
        .big(1, keys_.direction == OranDirection::downlink ? 0x90 : 0x10)
        .big(1, subframe / kOranSubframes)
        .big(2, subframe % kOranSubframes << 12 | slot % slots_per_subframe_ << 6 |
                    symbol % kOranSymbols)
        .big(4, place.part << 20 | place.offset / block_bytes_ << 8 | place.bytes / block_bytes_);
  }

 private:
  const OranMethod& keys_;
  std::uint32_t block_bytes_;
  std::uint32_t slots_per_subframe_;
  std::uint32_t parts_ = 1;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_oran_writer(const SentStream& stream) {
  return std::make_unique<OranWriter>(stream);
}

}  // namespace gpuwire::detail
