#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

namespace gpuwire::detail {

/// By nearest rank. Empty if there are too few samples for one to lie beyond it: p99 needs 100.
inline std::optional<double> percentile(std::span<const double> samples, double percent) {
  constexpr double kRounding = 1e-6;
  const auto count = static_cast<double>(samples.size());
  if (samples.empty() || (percent > 50 && count * (100 - percent) / 100 < 1 - kRounding)) {
    return std::nullopt;
  }
  const auto rank = static_cast<std::ptrdiff_t>(std::ceil(percent / 100 * count - kRounding));
  std::vector<double> sorted(samples.begin(), samples.end());
  const auto chosen = sorted.begin() + std::max<std::ptrdiff_t>(rank, 1) - 1;
  std::nth_element(sorted.begin(), chosen, sorted.end());
  return *chosen;
}

/// `samples` must not be empty.
inline double median(std::span<const double> samples) {
  return percentile(samples, 50).value();
}

/// `samples` must not be empty.
inline double mean(std::span<const double> samples) {
  return std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size());
}

inline std::optional<double> maximum(std::span<const double> samples) {
  if (samples.empty()) return std::nullopt;
  return *std::max_element(samples.begin(), samples.end());
}

/// Of a sample, so it needs two.
inline std::optional<double> standard_deviation(std::span<const double> samples) {
  if (samples.size() < 2) return std::nullopt;
  const auto count = static_cast<double>(samples.size());
  const double middle = mean(samples);
  double squares = 0;
  for (const double sample : samples) squares += (sample - middle) * (sample - middle);
  return std::sqrt(squares / (count - 1));
}

/// By what fraction the median of the last third differs from that of the first.
inline double drift(std::span<const double> samples) {
  const std::size_t third = samples.size() / 3;
  if (third == 0) return 0;
  return std::abs(median(samples.last(third)) / median(samples.first(third)) - 1);
}

}  // namespace gpuwire::detail
