#include <fmt/core.h>

#include <cmath>

#include "base/clock.h"
#include "config/numbers.h"
#include "gpuwire/error.h"
#include "protocols/field_writer.h"
#include "protocols/vita49/vita49.h"

namespace gpuwire::detail {
namespace {

/// DIFI's signal data and context packets. Without a rate, their timestamps count samples.
class Vita49Writer final : public HeaderWriter {
 public:
  explicit Vita49Writer(const SentStream& stream)
      : HeaderWriter(stream), keys_(*stream.stage.method.vita49) {}

  Limits limits() const override {
    return {.header_bytes = header_bytes(), .granule = 4, .control_bytes = kContextBytes};
  }

  /// With `sample_rate`, a receiver counts the slots from 1970.
  std::optional<std::int64_t> index_at(std::int64_t utc_ns) const override {
    if (!has_absolute_indices()) return std::nullopt;
    const Ratio rate = *keys_.sample_rate;
    const Int128 divisor = Int128{rate.denominator} * 1'000'000'000;
    const Int128 samples = floor_div(Int128{utc_ns} * rate.numerator + divisor / 2, divisor);
    return static_cast<std::int64_t>(floor_div(samples, samples_in_slot()));
  }

  void start(std::int64_t index, std::optional<std::int64_t> utc_ns) override {
    const double rate = stream_.indices_per_second();
    if (rate == 0 && stream_.sample_rate()) {
      throw Error(Layer::config, "the stream has a sample rate, but its samples have no type",
                  "Give the stage data_types, or `send: {type: int16, complex: true}`.");
    }
    first_index_ = index;
    is_changed_ = true;
    has_time_ = rate != 0;
    header_bytes_ = header_bytes();
    if (!has_time_) {
      step_ = std::max<Int128>(stream_.wire_type ? samples_in_slot() : stream_.message_bytes, 1);
      return;
    }
    step_ = static_cast<Int128>(std::ldexp(kPicoseconds / static_cast<long double>(rate), kFine));
    Int128 ps = Int128{utc_ns.value_or(ns_since_1970())} * 1000;
    if (stream_.wire_type && stream_.sample_rate()) {
      const Ratio exact = keys_.sample_rate.value_or(
          parse_ratio(fmt::format("{}", *stream_.sample_rate())).value_or(Ratio{}));
      const Int128 slot_ps = samples_in_slot() * kPicoseconds * exact.denominator;
      step_ = (slot_ps / exact.numerator << kFine) +
              (slot_ps % exact.numerator << kFine) / exact.numerator;
      if (has_absolute_indices() && !utc_ns) ps = floor_div(index * slot_ps, exact.numerator);
    }
    first_second_ = static_cast<std::int64_t>(floor_div(ps, kPicoseconds));
    first_ps_ = static_cast<std::int64_t>(floor_mod<Int128>(ps, kPicoseconds));
  }

  void write(const PacketPlace& place, std::byte* to) const override {
    // The count is 0 at the start, so that a receiver's batches are the sender's.
    const auto count = static_cast<std::uint32_t>(place.index - first_index_) % 16;
    begin(to, 0x1800 | count, header_bytes_ + place.bytes, place.cell, 0, place.index);
  }

  void announce(std::int64_t index, const ControlSink& sink) override {
    std::array<std::byte, kContextBytes> fields{};
    const std::span<const std::byte> context = write_context(fields.data());
    const auto bytes = static_cast<std::uint32_t>(header_bytes_ + context.size());
    for (std::uint32_t cell = 0; cell < stream_.grid.cells; ++cell) {
      std::array<std::byte, kContextBytes> packet{};
      begin(packet.data(), 0x4900 | contexts_ % 16, bytes, cell, 1, index);
      std::ranges::copy(context, &packet[header_bytes_]);
      sink(cell, std::span(packet).first(bytes));
    }
    ++contexts_;
    is_changed_ = false;
  }

 private:
  static constexpr std::uint32_t kContextBytes = 108;
  static constexpr std::int64_t kPicoseconds = Vita49Header::kPicoseconds;
  static constexpr int kFine = 40;  ///< The bits of `step_` below a picosecond.

  Int128 samples_in_slot() const { return std::llround(stream_.samples_in_message()); }
  std::uint32_t header_bytes() const {
    return Vita49Header::kMostBytes - (stream_.sample_rate() || send_.indices_per_second ? 0 : 4);
  }
  bool has_absolute_indices() const { return keys_.sample_rate && samples_in_slot() != 0; }

  void begin(std::byte* to, std::uint32_t kind, std::uint32_t bytes, std::uint32_t cell,
             std::uint32_t packet_class, std::int64_t index) const {
    constexpr std::uint32_t kPosixAndPicoseconds = 0xe0;
    constexpr std::uint32_t kSamplesAlone = 0x10;
    std::int64_t seconds = 0;
    auto fraction = static_cast<std::uint64_t>(index * step_);
    if (has_time_) {
      const Int128 ps =
          first_ps_ + (((index - first_index_) * step_ + (Int128{1} << (kFine - 1))) >> kFine);
      seconds = ps >> 63 == 0 ? static_cast<std::int64_t>(ps) / kPicoseconds
                              : static_cast<std::int64_t>(floor_div(ps, kPicoseconds));
      fraction = static_cast<std::uint64_t>(ps - Int128{seconds} * kPicoseconds);
    }
    FieldWriter out(to);
    out.big(2, kind | (has_time_ ? kPosixAndPicoseconds : kSamplesAlone))
        .big(2, bytes / 4)
        .big(4, keys_.stream_ids.empty() ? send_.id.value_or(0) : keys_.stream_ids[cell])
        .big(4, kDifiOui)
        .big(4, packet_class);
    if (has_time_) out.big(4, first_second_ + seconds);
    out.big(8, fraction);
  }

  /// The first word of a context packet's field for it, if that field can describe the samples.
  std::optional<std::uint32_t> payload_format() const {
    if (!stream_.wire_type) return std::nullopt;
    const auto [type, is_complex, endianness, has_padded_words] = *stream_.wire_type;
    const std::uint32_t bits = bits_of(type);
    const SampleKind kind = kind_of(type);
    if (kind == SampleKind::block_floating || is_packed_pixel(type) ||
        (bits > 8 && bits % 8 == 0 && endianness != Endianness::network))
      return std::nullopt;
    const std::uint32_t item = kind == SampleKind::signed_integer     ? 0x00
                               : kind == SampleKind::unsigned_integer ? 0x10
                               : bits == 16                           ? 0x0d
                                                                      : 0x0e;
    return 1U << 31 | (is_complex ? 1U << 29 : 0) | item << 24 | (bits - 1) << 6 | (bits - 1);
  }

  /// With a frequency it has all of DIFI's fields, and otherwise only those that are known.
  std::span<const std::byte> write_context(std::byte* to) const {
    const Segment& known = stream_.description;
    const auto hertz = [](std::optional<double> value) {
      return value ? std::optional<std::uint64_t>(std::llround(std::ldexp(*value, 20)))
                   : std::nullopt;
    };
    const auto gain = known.gain
                          ? std::optional<std::uint64_t>(std::llround(*known.gain * 128) & 0xffff)
                          : std::nullopt;
    const auto format =
        payload_format() ? std::optional(std::uint64_t{*payload_format()} << 32) : std::nullopt;
    const bool is_whole = known.frequency && stream_.sample_rate() && format;
    const auto or_filler = [&](std::optional<std::uint64_t> value, std::uint64_t filler = 0) {
      return value || !is_whole ? value : filler;
    };
    struct Field {
      int bit;
      std::uint32_t bytes;
      std::optional<std::uint64_t> value;
    };
    const std::array<Field, 12> fields{{
        {30, 4, or_filler({}, 100)},  // The reference point.
        {29, 8, or_filler(hertz(known.bandwidth), hertz(stream_.sample_rate()).value_or(0))},
        {28, 8, or_filler({})},
        {27, 8, hertz(known.frequency)},
        {25, 8, or_filler({})},
        {24, 4, or_filler({})},
        {23, 4, or_filler(gain)},
        {21, 8, hertz(stream_.sample_rate())},
        {20, 8, or_filler({})},
        {19, 4, or_filler({})},
        {16, 4, or_filler({})},
        {15, 8, format},
    }};
    std::uint32_t present = is_changed_ ? 1U << 31 : 0;
    for (const Field& field : fields) present |= field.value ? 1U << field.bit : 0;
    FieldWriter out(to);
    out.big(4, present);
    for (const Field& field : fields) {
      if (field.value) out.big(field.bytes, *field.value);
    }
    return out.written();
  }

  const Vita49Method& keys_;
  bool has_time_ = false;
  bool is_changed_ = false;
  std::int64_t first_index_ = 0;
  std::int64_t first_second_ = 0;
  std::int64_t first_ps_ = 0;
  Int128 step_ = 0;  ///< From one index to the next.
  std::uint32_t header_bytes_ = 0;
  std::uint32_t contexts_ = 0;
};

}  // namespace

std::unique_ptr<HeaderWriter> make_vita49_writer(const SentStream& stream) {
  return std::make_unique<Vita49Writer>(stream);
}

}  // namespace gpuwire::detail
