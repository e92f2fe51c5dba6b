#include "protocols/vita49_count.h"

#include <algorithm>
#include <cmath>

namespace gpuwire::detail {
namespace {

/// The number nearest to `near` whose low four bits are those of `count`. A tie goes forward.
std::int64_t nearest_with_count(std::int64_t near, std::uint32_t count) {
  return near + static_cast<std::int64_t>((count - static_cast<std::uint64_t>(near) + 7) % 16) - 7;
}

/// Stays in range whatever a corrupt timestamp says.
std::int64_t round_periods(double periods) {
  const double limited = std::clamp(periods, -0x1p40, 0x1p40);
  return static_cast<std::int64_t>(limited + (limited < 0 ? -0.5 : 0.5));
}

}  // namespace

void Vita49Count::set_clock(const Vita49Header& header) {
  using Fraction = Vita49Header::Fraction;
  fraction_kind_ = header.fraction_kind;
  if (fraction_kind_ == Fraction::picoseconds) {
    units_per_second_ = 1e12;
  } else if (fraction_kind_ == Fraction::free_running) {
    units_per_second_ = 0;
  }
}

std::optional<double> Vita49Count::time_between(const Vita49Stamp& from,
                                                const Vita49Stamp& to) const {
  if (fraction_kind_ == Vita49Header::Fraction::none) return std::nullopt;
  const auto fraction = static_cast<double>(static_cast<std::int64_t>(to.fraction - from.fraction));
  if (to.seconds == from.seconds) return fraction;
  if (!units_per_second_) return std::nullopt;
  return static_cast<std::int32_t>(to.seconds - from.seconds) * *units_per_second_ + fraction;
}

std::optional<double> Vita49Count::periods_between(const Vita49Stamp& from,
                                                   const Vita49Stamp& to) const {
  const std::optional<double> time = period_ > 0 ? time_between(from, to) : std::nullopt;
  return time ? std::optional(*time * per_period_) : std::nullopt;
}

bool Vita49Count::agree(const Point& from, const Point& to) const {
  const std::optional<double> periods = periods_between(from.stamp, to.stamp);
  return periods && to.index != from.index &&
         std::abs(*periods - static_cast<double>(to.index - from.index)) < kTolerance;
}

Vita49Count::Fit Vita49Count::try_period(std::span<const Vita49Stamp> first, double period) const {
  Fit fit{.period = period};
  for (const Vita49Stamp& stamp : first) {
    const auto confirms = [&](const Vita49Stamp& other) {
      const double periods = time_between(stamp, other).value_or(0) / period;
      const std::int64_t steps = round_periods(periods);
      return other.stream == stamp.stream && steps != 0 &&
             std::abs(periods - static_cast<double>(steps)) < kTolerance &&
             (stamp.count + static_cast<std::uint64_t>(steps)) % 16 == other.count;
    };
    if (!std::any_of(first.begin(), first.end(), confirms)) continue;
    if (fit.agreeing++ == 0) fit.anchor = &stamp - first.data();
  }
  return fit;
}

Vita49Count::Fit Vita49Count::find_period(std::span<const Vita49Stamp> first) const {
  // Each packet and the next of its stream suggest a period, which is too long if the count wrapped
  // between them.
  Fit best;
  for (const Vita49Stamp& stamp : first) {
    const Vita49Stamp* next = nullptr;
    double time = 0;
    for (const Vita49Stamp& other : first) {
      const double ahead =
          other.stream == stamp.stream ? time_between(stamp, other).value_or(0) : 0;
      if (ahead <= 0 || (next != nullptr && ahead >= time)) continue;
      next = &other;
      time = ahead;
    }
    if (next == nullptr) continue;
    const Fit fit = try_period(first, time / ((next->count - stamp.count - 1) % 16 + 1));
    if (std::pair(fit.agreeing, -fit.period) > std::pair(best.agreeing, -best.period)) best = fit;
    if (best.agreeing == first.size()) break;
  }
  return best;
}

void Vita49Count::start(std::span<const Vita49Stamp> first, const Fit& fit) {
  period_ = fit.period;
  per_period_ = period_ > 0 ? 1 / period_ : 0;
  origin_ = {first[fit.anchor].count, first[fit.anchor]};
  streams_[origin_.stamp.stream].reference = origin_;
}

/// A stream's counts need not be in step with the others', so its first packets go by their time.
Vita49Count::Index Vita49Count::join(Stream& stream, const Vita49Stamp& stamp) {
  const Point& known = *streams_[origin_.stamp.stream].reference;
  const std::optional<double> periods = periods_between(known.stamp, stamp);
  const Point point{periods ? known.index + round_periods(*periods)
                            : nearest_with_count(known.index, stamp.count),
                    stamp};
  const auto offset = static_cast<std::uint32_t>(point.index - stamp.count) % 16;
  if (!periods || (stream.last && stream.offset == offset && agree(*stream.last, point)))
    stream.reference = point;
  stream.offset = offset;
  stream.last = point;
  return {point.index, periods.has_value()};
}

Vita49Count::Index Vita49Count::index_in_general(Vita49Stamp stamp) {
  Stream& stream = streams_[stamp.stream];
  if (!stream.reference) return join(stream, stamp);
  Point& reference = *stream.reference;
  const std::optional<double> periods = periods_between(reference.stamp, stamp);
  const Point point{nearest_with_count(reference.index + round_periods(periods.value_or(0)),
                                       stamp.count + stream.offset),
                    stamp};
  const auto steps = static_cast<double>(point.index - reference.index);
  const bool is_certain = periods && std::abs(*periods - steps) < kTolerance;
  if (!periods && period_ > 0) {
    // The fraction counts samples, and the first second has just passed.
    const double seconds = static_cast<std::int32_t>(stamp.seconds - reference.stamp.seconds);
    const auto fraction = static_cast<std::int64_t>(stamp.fraction - reference.stamp.fraction);
    const double units = std::round((steps * period_ - static_cast<double>(fraction)) / seconds);
    if (std::abs(seconds) == 1 && units >= 0) units_per_second_ = units;
  }
  if (!periods) {
    if (steps > 0) reference = point;
  } else if (is_certain) {
    reference = point;
    if (stamp.stream == origin_.stamp.stream) refine_period(point);
  } else if (stream.last && agree(*stream.last, point)) {
    // The sender's clock was set, or it paused: two packets agree with each other, and not with it.
    reference = point;
    if (stamp.stream == origin_.stamp.stream) origin_ = point;
  }
  stream.last = point;
  return {point.index, is_certain};
}

void Vita49Count::refine_period(const Point& point) {
  const std::int64_t span = point.index - origin_.index;
  if (span < next_span_) return;
  next_span_ = span + span / 2;
  if (!agree(origin_, point)) return;
  period_ = *time_between(origin_.stamp, point.stamp) / static_cast<double>(span);
  per_period_ = 1 / period_;
}

}  // namespace gpuwire::detail
