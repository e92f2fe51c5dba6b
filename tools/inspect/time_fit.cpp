#include "inspect/time_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "inspect/frequencies.h"
#include "protocols/arrival.h"

namespace gpuwire::detail {
namespace {

using Offsets = std::vector<std::int64_t>;

/// How far a jittering value may be from its step, as a share of the step.
constexpr double kMostJitter = 0.3;

/// Each value's distance from the first, going the shorter way round from one to the next. Empty if
/// too many of those ways are long.
std::optional<Offsets> unwrap(const std::vector<std::uint64_t>& values, Int128 modulus,
                              bool& wraps) {
  constexpr Int128 kLongest = Int128{1} << 48;
  Offsets offsets{0};
  std::size_t long_ways = 0;
  for (std::size_t i = 1; i < values.size(); ++i) {
    const Int128 plain = Int128{values[i]} - values[i - 1];
    const Int128 way = plain + (2 * plain > modulus     ? -modulus
                                : 2 * plain <= -modulus ? modulus
                                                        : 0);
    const bool is_long =
        way > std::min(modulus / 4, kLongest) || -way > std::min(modulus / 4, kLongest);
    long_ways += is_long ? 1 : 0;
    if (long_ways > values.size() / 10) return std::nullopt;
    wraps = wraps || (way != plain && !is_long);
    offsets.push_back(offsets.back() +
                      static_cast<std::int64_t>(std::clamp(way, -kLongest, kLongest)));
  }
  return offsets;
}

/// The roundest number within `tolerance` of `step`, to three decimals at most.
Ratio round_step(double step, double tolerance) {
  double unit = 1e15;
  while (unit > 0.005 && std::abs(std::round(step / unit) * unit - step) > tolerance) unit /= 10;
  const auto thousandths =
      static_cast<std::uint64_t>(std::llround(std::round(step / unit) * unit * 1000));
  const std::uint64_t common = std::gcd(thousandths, 1000);
  return {thousandths / common, 1000 / common};
}

/// Sets the step and the indices, given about how long a step is. `rises` are between sorted
/// offsets.
bool fit_step(const Offsets& offsets, const Offsets& rises, std::int64_t guess, TimeFit& fit) {
  const auto multiples = static_cast<std::size_t>(
      std::count_if(rises.begin(), rises.end(), [&](auto rise) { return rise % guess == 0; }));
  fit.is_exact = 50 * multiples >= 49 * rises.size();
  auto step = static_cast<double>(guess);
  // Short rises give the step well enough to count the steps in longer ones.
  for (const double longest : {1.5, 16.0, 1e4}) {
    double length = 0;
    double steps = 0;
    for (const std::int64_t rise : rises) {
      if (static_cast<double>(rise) > longest * step) continue;
      length += static_cast<double>(rise);
      steps += std::round(static_cast<double>(rise) / step);
    }
    if (!fit.is_exact && steps > 0) step = length / steps;
  }
  std::size_t near = 0;
  double jitter = 0;
  fit.indices.clear();
  for (const std::int64_t offset : offsets) {
    const double exact = static_cast<double>(offset) / step;
    const double error = std::abs(exact - std::round(exact));
    fit.indices.push_back(std::llround(exact));
    near += error < kMostJitter ? 1 : 0;
    if (error < kMostJitter) jitter = std::max(jitter, error);
  }
  fit.step = fit.is_exact ? Ratio{static_cast<std::uint64_t>(guess)}
                          : round_step(step, 2 * jitter * step / static_cast<double>(rises.size()));
  return 50 * near >= 49 * offsets.size() && (fit.is_exact || (step >= 4 && rises.size() >= 7));
}

/// Whether the indices leave few out, and rise on the whole.
bool check_indices(TimeFit& fit) {
  Offsets sorted = fit.indices;
  std::sort(sorted.begin(), sorted.end());
  sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
  fit.distinct = sorted.size();
  std::size_t neighbours = 0;
  for (std::size_t i = 1; i < sorted.size(); ++i)
    neighbours += sorted[i] - sorted[i - 1] == 1 ? 1 : 0;
  Offsets lags;
  for (std::int64_t top = 0; const std::int64_t index : fit.indices) {
    top = std::max(top, index);
    lags.push_back(top - index);
  }
  std::sort(lags.begin(), lags.end());
  fit.furthest_back = lags.back();
  return neighbours != 0 && 10 * neighbours >= (fit.is_exact ? 6 : 8) * (sorted.size() - 1) &&
         2 * lags[lags.size() * 9 / 10] < std::ssize(sorted);
}

std::optional<TimeFit> fit_modulo(const std::vector<std::uint64_t>& values, Int128 modulus) {
  TimeFit fit;
  const std::optional<Offsets> offsets = unwrap(values, modulus, fit.wraps);
  if (!offsets) return std::nullopt;
  Offsets rises = *offsets;
  std::sort(rises.begin(), rises.end());
  std::adjacent_difference(rises.begin(), rises.end(), rises.begin());
  rises.front() = 0;
  std::erase(rises, 0);
  std::sort(rises.begin(), rises.end());
  // Where several sources stamp each step a little differently, most rises are only jitter.
  for (const std::size_t percent : {40, 80, 95}) {
    if (rises.empty() || !fit_step(*offsets, rises, rises[rises.size() * percent / 100], fit) ||
        !check_indices(fit))
      continue;
    fit.cycle = static_cast<double>(modulus) * static_cast<double>(fit.step.denominator) /
                static_cast<double>(fit.step.numerator);
    return fit;
  }
  return std::nullopt;
}

/// Where a column that keeps falling back to about zero may wrap.
std::vector<std::uint64_t> other_moduli(const std::vector<std::uint64_t>& values) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  std::vector<std::uint64_t> rises;
  for (std::size_t i = 1; i < values.size(); ++i) {
    if (values[i] > values[i - 1]) rises.push_back(values[i] - values[i - 1]);
  }
  std::sort(rises.begin(), rises.end());
  if (rises.empty() || *most >> 48 != 0 || *least / 2 > rises[rises.size() / 4]) return {};
  const std::uint64_t step = rises[rises.size() / 4];
  std::uint64_t decimal = 10;
  while (decimal <= *most) decimal *= 10;
  if (decimal - *most > 2 * step) return {*most + step};
  return {decimal, *most + step};
}

/// A column such as the seconds beside nanoseconds.
std::optional<std::size_t> find_carry(const std::vector<Column>& columns, const TimeFit& fit) {
  const std::vector<std::uint64_t>& low = columns[fit.column].values;
  std::optional<std::size_t> best;
  const auto merit = [&](std::size_t i) { return std::pair(-columns[i].oddness, columns[i].bits); };
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const std::vector<std::uint64_t>& high = columns[i].values;
    bool carries = columns[i].bits <= 32 && (!best || merit(i) > merit(*best));
    for (std::size_t row = 1; carries && row < low.size(); ++row) {
      const std::int64_t laps = static_cast<std::int64_t>(2 * (low[row - 1] - low[row])) /
                                static_cast<std::int64_t>(*fit.modulus);
      carries = static_cast<std::int64_t>(high[row] - high[row - 1]) == laps;
    }
    if (carries) best = i;
  }
  return best;
}

}  // namespace

std::optional<TimeFit> fit_time(const std::vector<Column>& columns, std::size_t column) {
  const Column& own = columns[column];
  const Int128 own_modulus = Int128{1} << own.bits;
  std::optional<TimeFit> best = fit_modulo(own.values, own_modulus);
  for (const std::uint64_t modulus : other_moduli(own.values)) {
    std::optional<TimeFit> fit =
        modulus < own_modulus ? fit_modulo(own.values, modulus) : std::nullopt;
    if (!fit || !fit->wraps ||
        (best && std::pair(fit->is_exact, -fit->furthest_back) <=
                     std::pair(best->is_exact, -best->furthest_back)))
      continue;
    best = std::move(fit);
    best->modulus = modulus;
  }
  if (!best) return std::nullopt;
  best->column = column;
  // A short cycle, such as the packets of a frame, is better off as an axis of its own.
  if (best->modulus && best->cycle > 512) best->carry = find_carry(columns, *best);
  if (best->carry) best->cycle *= std::ldexp(1, static_cast<int>(columns[*best->carry].bits));
  return best;
}

}  // namespace gpuwire::detail
