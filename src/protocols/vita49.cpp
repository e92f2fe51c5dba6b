#include "protocols/vita49.h"

#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "config/sample_types.h"
#include "protocols/cell_lookup.h"
#include "protocols/utc.h"
#include "protocols/vita49_count.h"

namespace gpuwire::detail {
namespace {

constexpr RejectReason kVita49Invalid{&ReorderCounters::malformed,
                                      "were malformed: they are no VITA 49 packets of their "
                                      "length. One has {0} bytes, and its header "
                                      "says {1}"};
constexpr RejectReason kVita49OtherStream{
    &ReorderCounters::outside,
    "were outside: only the first stream id seen is taken, {1:#x}, and they have ids such as "
    "{0:#x}. List those wanted in stream_ids"};
constexpr RejectReason kVita49Unlisted{
    &ReorderCounters::outside,
    "were outside: they have stream ids such as {0:#x}, which stream_ids lacks", true};

constexpr std::int64_t kPicoseconds = 1'000'000'000'000;

class Vita49Protocol final : public Protocol {
 public:
  explicit Vita49Protocol(const Context& context)
      : Protocol(context),
        method_(*context.config.method.vita49),
        ids_(method_.stream_ids),
        counts_(format_.grid.cells),
        batch_starts_(kRememberedBatches) {}

  std::uint32_t header_bytes() const override { return Vita49Header::kMostBytes; }

  void read(std::span<const Datagram> datagrams) override {
    read_each(datagrams, [&](const Datagram& datagram) {
      if (!read_usual(datagram)) read_one(datagram);
    });
  }

  bool is_starting() const override { return first_count_ != 0 && !started_; }

  void start_now() override {
    if (is_starting()) start();
    flush();
  }

  std::optional<std::int64_t> utc_ns(Int128 index, Int128 base) const override;

  std::vector<std::string> warnings() const override {
    if (rate_by_timestamps_ == 0) return {};
    return {fmt::format(
        "the timestamps do not fit sample_rate and data_types, so the packet count placed the "
        "packets. With these types they suggest a sample_rate of {:.6g}",
        rate_by_timestamps_)};
  }

 private:
  using Fraction = Vita49Header::Fraction;
  static constexpr std::size_t kMostFirstPackets = 96;
  static constexpr std::size_t kEnoughOfOneStream = 16;
  /// More than a window can have open.
  static constexpr std::size_t kRememberedBatches = 2048;

  static constexpr std::uint32_t kCountBits = 15 << 16;

  /// The layout of a packet with a stream id and a timestamp.
  struct UsualLayout {
    std::uint32_t size = UINT32_MAX;
    std::uint32_t first_word = 0;
    std::uint32_t padding_at = 0;
    std::uint32_t padding = 0;
    std::uint32_t seconds_mask = 0;
    std::uint32_t payload_offset = 0;
    std::uint32_t payload_bytes = 0;
  };

  /// The earliest packet seen of a batch.
  struct BatchStart {
    std::int64_t first_index = INT64_MIN;
    std::int64_t index = 0;
    Vita49Stamp stamp;
  };

  /// A short way for a packet laid out as the last one was. False, doing nothing, for any other.
  bool read_usual(const Datagram& datagram) {
    const std::byte* const at = datagram.header;
    if (datagram.size != usual_.size) return false;
    const std::uint32_t first_word = load_be32(at);
    if ((first_word & ~kCountBits) != usual_.first_word ||
        load8(at + usual_.padding_at) != usual_.padding)
      return false;
    const std::uint32_t stream = ids_.find(load_be32(at + 4));
    if (stream == kNoIndex) return false;
    const std::byte* const fraction = at + usual_.payload_offset - 8;
    place({stream, first_word >> 16 & 15, load_be32(fraction - 4) & usual_.seconds_mask,
           load_be64(fraction)},
          add(datagram, usual_.payload_offset, usual_.payload_bytes));
    return true;
  }

  [[gnu::noinline]] void read_one(const Datagram& datagram) {
    const std::uint32_t size = datagram.size - std::min(trailer_bytes_, datagram.size);
    const Vita49Header header = parse_vita49(datagram.header, size);
    if (!header.is_valid) return reject(kVita49Invalid, size, header.packet_bytes);
    if (!header.has_samples()) return reject(kControlPacket);
    const std::uint32_t stream = ids_.find(header.stream_id);
    if (stream == kNoIndex) {
      return reject(ids_.is_listed() ? kVita49Unlisted : kVita49OtherStream, header.stream_id,
                    ids_.first());
    }
    const Vita49Stamp stamp{stream, header.count, header.seconds, header.fraction};
    Arrival& arrival = add(datagram, header.payload_offset, header.payload_bytes);
    if (!started_) return hold_first(header, stamp);
    place(stamp, arrival);
    if (header.type == 0 || header.fraction_kind == Fraction::none) return;
    const std::uint32_t first_word = load_be32(datagram.header);
    // The class id, if there is one, counts the bits of padding.
    const std::uint32_t padding_at = (first_word >> 27 & 1) * 8;
    usual_ = {datagram.size,
              first_word & ~kCountBits,
              padding_at,
              load8(datagram.header + padding_at),
              header.seconds_kind == Vita49Header::Seconds::none ? 0 : UINT32_MAX,
              header.payload_offset,
              header.payload_bytes};
  }

  void place(const Vita49Stamp& stamp, Arrival& arrival) {
    arrival.cell = stamp.stream;
    if (by_timestamp_) {
      arrival.set_time(Int128{stamp.seconds} * units_per_second_ + stamp.fraction);
      return;
    }
    const Vita49Count::Index index = counts_.index_of(stamp);
    arrival.set_time(index.value);
    arrival.is_unwrapped = index.is_certain;
    if (units_per_second_ == 0) return;
    const std::int64_t rows = format_.grid.rows;
    // Nearly every packet comes after the earliest of the batch that the last one was in.
    if (index.value > last_start_->index && index.value < last_start_->first_index + rows) return;
    const std::int64_t batch = (index.value < 0 ? index.value - rows + 1 : index.value) / rows;
    BatchStart& start = batch_starts_[static_cast<std::uint64_t>(batch) % kRememberedBatches];
    if ((start.first_index != batch * rows || index.value < start.index) &&
        (index.is_certain || counts_.period() == 0))
      start = {batch * rows, index.value, stamp};
    last_start_ = &start;
  }

  void hold_first(const Vita49Header& header, const Vita49Stamp& stamp);
  void start();
  bool try_timestamps(std::uint64_t samples);

  const Vita49Method method_;
  IdAxis ids_;
  Vita49Count counts_;
  UsualLayout usual_;
  bool started_ = false;
  bool by_timestamp_ = false;
  Vita49Header clock_;                 ///< The first header, which says what the timestamps are.
  std::int64_t units_per_second_ = 0;  ///< Of the fraction. 0 if it is not tied to the seconds.
  double rate_by_timestamps_ = 0;      ///< If that contradicts the config.
  std::vector<BatchStart> batch_starts_;
  const BatchStart* last_start_ = batch_starts_.data();

  HeldPackets::List first_;
  std::array<Vita49Stamp, kMostFirstPackets> first_stamps_{};
  std::array<std::uint32_t, kMostFirstPackets> first_sizes_{};
  std::size_t first_count_ = 0;
};

/// The time between packets is learned from the first few, before any is placed.
void Vita49Protocol::hold_first(const Vita49Header& header, const Vita49Stamp& stamp) {
  if (first_count_ == 0) counts_.set_clock(clock_ = header);
  first_stamps_[first_count_] = stamp;
  first_sizes_[first_count_++] = header.payload_bytes;
  hold_last(first_);  // The hold area has room for kMostFirstPackets of any size.
  const auto stamps = std::span(first_stamps_).first(first_count_);
  const auto of_stream = static_cast<std::size_t>(std::count_if(
      stamps.begin(), stamps.end(), [&](auto& other) { return other.stream == stamp.stream; }));
  const bool one_size = std::count(first_sizes_.begin(), first_sizes_.begin() + first_count_,
                                   header.payload_bytes) == std::ssize(stamps);
  if (clock_.fraction_kind == Fraction::none || first_count_ == kMostFirstPackets ||
      of_stream == kEnoughOfOneStream ||
      (of_stream >= 3 && one_size && counts_.find_period(stamps).agreeing == first_count_))
    start();
}

void Vita49Protocol::start() {
  started_ = true;
  const auto stamps = std::span(first_stamps_).first(first_count_);
  const std::optional<Ratio>& rate = method_.sample_rate;
  const bool has_seconds = clock_.seconds_kind != Vita49Header::Seconds::none;
  if (clock_.fraction_kind == Fraction::picoseconds) {
    units_per_second_ = kPicoseconds;
  } else if (clock_.fraction_kind == Fraction::samples && has_seconds && rate &&
             rate->denominator == 1 && clock_.fraction < rate->numerator) {
    units_per_second_ = static_cast<std::int64_t>(rate->numerator);
  }
  const Vita49Count::Fit fit = counts_.find_period(stamps);
  if (rate && format_.types && clock_.fraction_kind != Fraction::none) {
    if (format_.slot_bytes == 0)
      format_.slot_bytes = usual_size(std::span(first_sizes_).first(first_count_));
    // Samples are I and Q far more often than not, whether or not the config keeps them in pairs.
    const std::uint64_t values = samples_in(format_.types, format_.slot_bytes);
    const bool is_complex = format_.types->complex;
    by_timestamp_ = try_timestamps(is_complex ? values / 2 : values) ||
                    (!is_complex && try_timestamps(values / 2));
    if (!by_timestamp_ && fit.period > 0 && clock_.fraction_kind == Fraction::picoseconds)
      rate_by_timestamps_ = static_cast<double>(values) / (is_complex ? 2 : 1) * 1e12 / fit.period;
  }
  if (!by_timestamp_) {
    counts_.start(stamps, fit);
    format_.time.base = 0;
    if (fit.period > 0)
      format_.indices_per_second = static_cast<double>(units_per_second_) / fit.period;
  }
  const Vita49Stamp* stamp = stamps.data();
  held_.release(first_, [&](const Arrival& arrival) { place(*stamp++, add(arrival)); });
}

/// Makes the timestamp the time axis, unless the first packets' counts contradict it.
bool Vita49Protocol::try_timestamps(std::uint64_t samples) {
  const Ratio rate = *method_.sample_rate;
  TimeScale scale{.step_numerator = samples};
  if (clock_.fraction_kind == Fraction::picoseconds) {
    const std::uint64_t common = std::gcd(samples * kPicoseconds, rate.numerator);
    scale.step_numerator = Int128{samples * kPicoseconds / common} * rate.denominator;
    scale.step_denominator = static_cast<std::int64_t>(rate.numerator / common);
  }
  const double period =
      static_cast<double>(scale.step_numerator) / static_cast<double>(scale.step_denominator);
  const auto stamps = std::span(first_stamps_).first(first_count_);
  if (samples == 0 || 2 * counts_.try_period(stamps, period).agreeing <
                          counts_.find_period(stamps).agreeing + (first_count_ > 2 ? 1 : 0))
    return false;
  if (units_per_second_ != 0) {
    scale.rate = Ratio{static_cast<std::uint64_t>(units_per_second_)};
    scale.epoch_ns = 0;
  }
  format_.time = scale;
  format_.indices_per_second = to_double(rate) / static_cast<double>(samples);
  return true;
}

std::optional<std::int64_t> Vita49Protocol::utc_ns(Int128 index, Int128 base) const {
  using Seconds = Vita49Header::Seconds;
  // DIFI gives the third kind of seconds a meaning: POSIX time.
  const Seconds kind = clock_.seconds_kind;
  if (kind == Seconds::none || (kind == Seconds::other && !clock_.is_difi) ||
      units_per_second_ == 0)
    return std::nullopt;
  std::optional<std::int64_t> ns = format_.time.utc_ns(index, base);
  if (!by_timestamp_) {
    const auto batch = static_cast<std::uint64_t>(floor_div(index, format_.grid.rows));
    const BatchStart& start = batch_starts_[batch % kRememberedBatches];
    if (start.first_index != index || (start.index != index && counts_.period() == 0))
      return std::nullopt;
    const double units = static_cast<double>(start.stamp.fraction) -
                         static_cast<double>(start.index - index) * counts_.period();
    const double within = units * 1e9 / static_cast<double>(units_per_second_);
    if (std::abs(within) > 1e18) return std::nullopt;
    ns = std::int64_t{start.stamp.seconds} * 1'000'000'000 + std::llround(within);
  }
  if (!ns || kind != Seconds::gps || *ns > INT64_MAX / 2) return ns;
  return unix_time_of_gps(*ns / 1'000'000'000) * 1'000'000'000 + *ns % 1'000'000'000;
}

}  // namespace

std::unique_ptr<Protocol> make_vita49_protocol(const Protocol::Context& context) {
  return std::make_unique<Vita49Protocol>(context);
}

}  // namespace gpuwire::detail
