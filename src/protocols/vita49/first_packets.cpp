#include "protocols/vita49/first_packets.h"

#include <algorithm>

#include "config/sample_types.h"

namespace gpuwire::detail {

bool Vita49FirstPackets::are_enough(const std::optional<DataTypes>& types,
                                    std::optional<Ratio> rate) const {
  constexpr std::ptrdiff_t kEnoughOfOneStream = 16;
  constexpr std::ptrdiff_t kEnoughIfExact = 4;
  const Vita49Stamp& last = stamps().back();
  const std::ptrdiff_t of_stream = std::ranges::count(stamps(), last.stream, &Vita49Stamp::stream);
  if (header_.fraction_kind == Vita49Header::Fraction::none || of_stream >= kEnoughOfOneStream)
    return true;
  Vita49Clock clock;
  const auto leads_to_last = [&](const Vita49Stamp& each) {
    return each.bytes == last.bytes &&
           (each.stream != last.stream || clock.step_between(each, last));
  };
  return of_stream >= kEnoughIfExact && learn(types, rate, clock) != nullptr && clock.is_exact() &&
         std::ranges::all_of(stamps(), leads_to_last);
}

const Vita49Stamp* Vita49FirstPackets::learn(const std::optional<DataTypes>& types,
                                             std::optional<Ratio> rate, Vita49Clock& clock) const {
  using Fraction = Vita49Header::Fraction;
  const Fraction kind = header_.fraction_kind;
  const double hertz = rate ? to_double(*rate) : 0;
  std::optional<double> units_per_second =
      kind == Fraction::picoseconds ? Vita49Header::kPicoseconds : 0;
  if (kind == Fraction::samples && header_.seconds_kind != Vita49Header::Seconds::none)
    units_per_second =
        static_cast<double>(header_.fraction) < hertz ? std::optional(hertz) : std::nullopt;

  const SampleGroup group = group_of(types);
  const double sample_bytes =
      static_cast<double>(group.bytes) / group.samples * (types && types->complex ? 2 : 1);
  const double each =
      sample_bytes * (kind == Fraction::picoseconds ? hertz / Vita49Header::kPicoseconds : 1);
  // Samples are I and Q far more often than not, whether or not the config keeps them in pairs.
  const std::array nominal{each, 2 * each};
  const std::size_t choices = !types || hertz == 0 ? 0 : types->complex ? 1 : 2;
  std::array whole = stamps_;
  for (Vita49Stamp& stamp : whole) {
    if (stamp.bytes > group.bytes) stamp.bytes -= stamp.bytes % group.bytes;
  }
  clock = {kind, units_per_second, sample_bytes};
  const Vita49Stamp* const anchor =
      clock.learn(std::span(whole).first(count_), std::span(nominal).first(choices));
  return anchor != nullptr ? &stamps_[anchor - whole.data()] : nullptr;
}

std::uint32_t Vita49FirstPackets::usual_bytes() const {
  std::array<std::uint32_t, Vita49Clock::kMostFirstPackets> sizes{};
  std::ranges::transform(stamps(), sizes.begin(), &Vita49Stamp::bytes);
  return usual_size(std::span(sizes).first(count_));
}

Int128 Vita49FirstPackets::index_by_count(const Vita49Stamp& anchor, const Vita49Clock& clock,
                                          std::uint32_t slot_bytes) const {
  const double slots = clock.bytes_between(stamps_[0], anchor).value_or(HUGE_VAL) / slot_bytes;
  return std::abs(slots) < Vita49Clock::kMostFirstPackets ? stamps_[0].count + std::llround(slots)
                                                          : anchor.count;
}

Int128 Vita49FirstPackets::index_by_time(const Vita49Stamp& anchor, const Vita49Clock& clock,
                                         std::uint32_t slot_bytes, Ratio rate) const {
  const bool has_picoseconds = header_.fraction_kind == Vita49Header::Fraction::picoseconds;
  const long double units = static_cast<long double>(anchor.seconds) * clock.units_per_second() +
                            static_cast<long double>(anchor.fraction);
  const long double samples_per_unit =
      has_picoseconds
          ? static_cast<long double>(rate.numerator) / rate.denominator / Vita49Header::kPicoseconds
          : 1;
  const double units_per_sample =
      has_picoseconds ? Vita49Header::kPicoseconds / to_double(rate) : 1;
  const double per_slot =
      std::max(std::round(slot_bytes / clock.bytes_per_unit() / units_per_sample), 1.0);
  return static_cast<Int128>(std::min(std::round(units * samples_per_unit) / per_slot, 0x1p90L));
}

}  // namespace gpuwire::detail
