#include <bit>

#include "base/clock.h"
#include "gpuwire/error.h"
#include "protocols/field_writer.h"
#include "protocols/utc.h"
#include "protocols/vdif/vdif.h"

namespace gpuwire::detail {
namespace {

/// Frames with a standard header that has no extension.
class VdifWriter final : public HeaderWriter {
 public:
  explicit VdifWriter(const SentStream& stream)
      : HeaderWriter(stream), keys_(*stream.stage.method.vdif), rate_(keys_.frames_per_second) {
    const WireType wire = stream.wire_type.value_or(WireType{});
    type_word_ = (wire.is_complex ? 1U << 31 : 0) | (bits_of(wire.type) - 1) << 26 |
                 (send_.id.value_or(0) & UINT16_MAX);
    if (!std::has_single_bit(send_.channels) || send_.id.value_or(0) > UINT16_MAX) {
      throw Error(Layer::config, "VDIF has no such send.channels or send.id",
                  "Give channels as a power of two, and a station's id below 65536.");
    }
  }

  Limits limits() const override { return {.header_bytes = kHeaderBytes, .granule = 8}; }
  std::optional<std::int64_t> index_at(std::int64_t utc_ns) const override {
    return frames_since(latest_epoch(utc_ns), utc_ns);
  }

  /// An index counts from an epoch, which its time tells. Without one, that time is about now.
  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    shift_ = 0;
    if (!utc_ns) {
      const std::int64_t now_ns = ns_since_1970();
      const auto distance = [&](std::uint32_t epoch) {
        return std::abs(frames_since(epoch, now_ns) - index);
      };
      for (epoch_ = latest_epoch(now_ns); epoch_ != 0 && distance(epoch_ - 1) < distance(epoch_);)
        --epoch_;
      return;
    }
    for (epoch_ = latest_epoch(*utc_ns); epoch_ != UINT32_MAX; --epoch_) {
      if (frames_since(epoch_, *utc_ns) == index) return;
    }
    epoch_ = latest_epoch(*utc_ns);
    shift_ = frames_since(epoch_, *utc_ns) - index;
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    const auto frames = static_cast<std::uint64_t>(place.index + shift_);
    const std::uint64_t thread = keys_.threads.empty() ? 0 : keys_.threads[place.cell];
    FieldWriter(to)
        .little(4, frames / rate_ & 0x3fffffff)
        .little(4, epoch_ << 24 | frames % rate_)
        .little(4, std::countr_zero(send_.channels) << 24 | (kHeaderBytes + place.bytes) / 8)
        .little(4, type_word_ | thread << 16)
        .little(8, 0)
        .little(8, 0);
  }

 private:
  static constexpr std::uint32_t kHeaderBytes = 32;

  static std::uint32_t latest_epoch(std::int64_t utc_ns) {
    if (utc_ns / 1'000'000'000 < kUnixYear2000)
      throw Error(Layer::config, "VDIF has no times before 2000", "Give a later start.");
    std::uint32_t epoch = 63;
    while (unix_time_of_epoch(epoch) > utc_ns / 1'000'000'000) --epoch;
    return epoch;
  }

  /// To the nearest, and with the leap seconds.
  std::int64_t frames_since(std::uint32_t epoch, std::int64_t utc_ns) const {
    const std::int64_t from = unix_time_of_epoch(epoch);
    const std::int64_t to = utc_ns / 1'000'000'000;
    const auto leaps =
        std::ranges::count_if(kLeapSeconds, [&](std::int64_t at) { return at > from && at <= to; });
    return (to - from + leaps) * rate_ +
           (utc_ns % 1'000'000'000 * rate_ + 500'000'000) / 1'000'000'000;
  }

  const VdifMethod& keys_;
  std::uint32_t rate_;
  std::uint32_t type_word_ = 0;
  std::uint32_t epoch_ = 0;
  std::int64_t shift_ = 0;  ///< From the caller's indices to the frames since the epoch.
};

}  // namespace

std::unique_ptr<HeaderWriter> make_vdif_writer(const SentStream& stream) {
  return std::make_unique<VdifWriter>(stream);
}

}  // namespace gpuwire::detail
