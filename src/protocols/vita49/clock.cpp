#include "protocols/vita49/clock.h"

#include <algorithm>
#include <array>

namespace gpuwire::detail {
namespace {

/// What rounding alone can put between two timestamps, in their unit.
constexpr double kRoundingUnits = 1.5;
/// Some radios stamp their packets with a clock that ticks only about once a microsecond.
constexpr double kCoarseTickPs = 1.1e6;
constexpr double kLongestStepBytes = 0x1p50;

}  // namespace

std::optional<double> Vita49Clock::units_between(const Vita49Stamp& from,
                                                 const Vita49Stamp& to) const {
  const auto fraction = static_cast<double>(static_cast<std::int64_t>(to.fraction - from.fraction));
  if (to.seconds == from.seconds) return fraction;
  if (!units_per_second_) return std::nullopt;
  return static_cast<std::int32_t>(to.seconds - from.seconds) * *units_per_second_ + fraction;
}

std::optional<double> Vita49Clock::bytes_between(const Vita49Stamp& from,
                                                 const Vita49Stamp& to) const {
  const std::optional<double> units = units_between(from, to);
  if (!units || !(std::abs(*units * bytes_per_unit_) < kLongestStepBytes)) return std::nullopt;
  return *units * bytes_per_unit_;
}

/// From each packet to the next of its stream, in time or in the order of arrival.
std::span<Vita49Clock::Interval> Vita49Clock::find_intervals(std::span<const Vita49Stamp> first,
                                                             bool by_time,
                                                             std::span<Interval> room) const {
  std::size_t found = 0;
  for (const Vita49Stamp& stamp : first) {
    const Vita49Stamp* next = nullptr;
    double units = 0;
    for (const Vita49Stamp& other : first) {
      const auto ahead = other.stream == stamp.stream ? units_between(stamp, other) : std::nullopt;
      const bool is_nearer = ahead && (by_time ? *ahead > 0 && (next == nullptr || *ahead < units)
                                               : &other > &stamp && next == nullptr);
      if (!is_nearer) continue;
      next = &other;
      units = *ahead;
    }
    if (next == nullptr) continue;
    const std::int64_t packets = nearest_with_count(by_time ? 8 : 0, next->count - stamp.count);
    room[found++] = {&stamp, static_cast<double>(packets * stamp.bytes), units};
  }
  return room.first(found);
}

/// Moves those to the front that fit the median rate, within a share of their time plus `units`.
std::span<Vita49Clock::Interval> Vita49Clock::keep_usual(std::span<Interval> intervals,
                                                         double share, double units) {
  if (intervals.empty()) return {};
  const auto rate_of = [](const Interval& each) { return each.bytes / each.units; };
  std::ranges::sort(intervals, {}, rate_of);
  const double rate = rate_of(intervals[intervals.size() / 2]);
  const auto others = std::ranges::partition(intervals, [&](const Interval& each) {
    return std::abs(each.units - each.bytes / rate) <= share * each.units + units;
  });
  return intervals.first(intervals.size() - others.size());
}

const Vita49Stamp* Vita49Clock::learn(std::span<const Vita49Stamp> first,
                                      std::span<const double> nominal) {
  if (kind_ == Vita49Header::Fraction::none) return nullptr;
  std::array<Interval, kMostFirstPackets> room;
  // A few damaged packets, or an overflow, must not pass for jitter.
  const std::span<Interval> all = find_intervals(first, true, room);
  std::span<Interval> usual =
      keep_usual(all, 0, kind_ == Vita49Header::Fraction::picoseconds ? kRoundingUnits : 0.01);
  is_exact_ = 3 * usual.size() >= 2 * all.size();
  if (!is_exact_) usual = keep_usual(all, 0.25, 0);
  if (4 * usual.size() < 3 * all.size() && !is_exact_) usual = find_intervals(first, false, room);
  double units = 0;
  measured_bytes_ = 0;
  for (const Interval& each : usual) {
    units += each.units;
    measured_bytes_ += each.bytes;
  }
  const bool is_alone = first.size() == 1 && !nominal.empty();
  if (!is_alone && !(units > 0 && measured_bytes_ > 0)) return nullptr;
  bytes_per_unit_ = is_alone ? nominal[0] : measured_bytes_ / units;
  is_nominal_ = false;
  set_tolerance(usual);

  const double leeway = tolerance_ + 1e-3 * measured_bytes_;
  const auto fitting = std::ranges::find_if(
      nominal, [&](double rate) { return std::abs(rate * units - measured_bytes_) <= leeway; });
  if (fitting != nominal.end()) {
    bytes_per_unit_ = *fitting;
    is_nominal_ = true;
    is_exact_ = is_exact_ && std::abs(*fitting * units - measured_bytes_) <=
                                 kRoundingUnits * *fitting * static_cast<double>(usual.size());
    set_tolerance(usual);
  }
  return is_alone ? first.data() : std::ranges::min(usual, {}, &Interval::from).from;
}

void Vita49Clock::set_tolerance(std::span<const Interval> intervals) {
  const bool counts_samples = kind_ == Vita49Header::Fraction::samples;
  const double whole_seconds = std::round(units_per_second());
  tolerance_ = counts_samples && is_exact_ && whole_seconds == units_per_second()
                   ? bytes_per_unit_ / 2
                   : std::max(kRoundingUnits * bytes_per_unit_, sample_bytes_ / 2);
  for (const Interval& each : intervals) {
    // A rate that was measured fits a coarse clock too, until that slips by a tick.
    if (kind_ == Vita49Header::Fraction::picoseconds && !(is_nominal_ && is_exact_))
      tolerance_ =
          std::max(tolerance_, std::min(kCoarseTickPs * bytes_per_unit_, each.from->bytes / 4.0));
    tolerance_ = std::max(tolerance_, 2 * std::abs(each.units * bytes_per_unit_ - each.bytes));
  }
}

void Vita49Clock::refine(const Vita49Stamp& from, const Vita49Stamp& to, std::int64_t bytes) {
  const double units = units_between(from, to).value_or(0);
  const auto length = static_cast<double>(bytes);
  // A nominal rate is better than a measured one, until drift shows.
  const bool keeps_nominal =
      is_nominal_ && std::abs(units * bytes_per_unit_ - length) <= tolerance_;
  if (length < 2 * measured_bytes_ || units <= 0) return;
  measured_bytes_ = length;
  if (!keeps_nominal) bytes_per_unit_ = length / units;
}

void Vita49Clock::note_outlier(double bytes) {
  // One alone may be damaged. Two of about one size are jitter.
  const double smaller = std::min(bytes, last_outlier_);
  if (std::max(bytes, std::exchange(last_outlier_, bytes)) > 8 * smaller ||
      smaller > 8 * measured_bytes_)
    return;
  tolerance_ = std::max(tolerance_, 2 * smaller);
  is_exact_ = false;
}

void Vita49Clock::tolerate_jitter_of(const Vita49Clock& other) {
  tolerance_ = std::max(tolerance_, other.tolerance_);
  is_exact_ = false;
}

std::optional<Vita49Clock::Step> Vita49Clock::step_between(const Vita49Stamp& from,
                                                           const Vita49Stamp& to) {
  const std::uint32_t counts = to.count - from.count;
  const double size = from.bytes;
  if (const double seconds = static_cast<std::int32_t>(to.seconds - from.seconds);
      !units_per_second_ && std::abs(seconds) == 1) {
    // The fraction counts samples, and the first second has just passed.
    const auto fraction =
        static_cast<double>(static_cast<std::int64_t>(to.fraction - from.fraction));
    const auto packets = static_cast<double>(nearest_with_count(0, counts));
    const double units = std::round((packets * size / bytes_per_unit_ - fraction) / seconds);
    if (units >= 0 && packets * seconds > 0) units_per_second_ = units;
  }
  const std::optional<double> bytes = bytes_between(from, to);
  if (!bytes) return std::nullopt;
  const std::int64_t packets = nearest_with_count(std::llround(*bytes / size), counts);
  if (std::abs(packets) != 1 && to.bytes != from.bytes) return std::nullopt;
  const Step step{packets, packets * (packets == -1 ? to.bytes : from.bytes)};
  // What the rate may be off by adds up over a long step.
  const double blur = !is_exact_ ? tolerance_ : is_nominal_ ? 0 : kRoundingUnits * bytes_per_unit_;
  const double further = std::max(std::abs(*bytes) - size, 0.0);
  const double drift = further * (blur / std::max(measured_bytes_, size) + 1e-15);
  const double deviation = std::abs(*bytes - static_cast<double>(step.bytes));
  // Jitter that has shown so far may yet be a little larger.
  if (deviation > (is_exact_ ? 1 : 2) * tolerance_ + std::min(drift, 4 * size)) return std::nullopt;
  if (packets == 1 && !is_exact_) tolerance_ = std::max(tolerance_, std::min(deviation, 4 * size));
  return step;
}

}  // namespace gpuwire::detail
