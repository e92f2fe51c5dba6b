#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>

namespace gpuwire::detail {

struct Attempt {
  double rate = 0;  ///< What was sent, which may be less than was asked for.
  bool lossless = false;
};

struct SearchResult {
  std::optional<double> rate;  ///< Empty if no long attempt was lossless.
  bool unpaced = false;        ///< The sender was the limit.
};

/// Finds the highest rate that loses nothing. attempt(rate, long) tries a rate, where 0 is unpaced.
/// Short attempts bisect; the result is the rate that a long one really achieved.
inline SearchResult search_rate(const std::function<Attempt(double, bool)>& attempt,
                                std::uint32_t steps) {
  constexpr int kLongAttempts = 6;
  constexpr double kFirstRetreat = 0.05;
  const Attempt flat_out = attempt(0, false);
  double best = 0;
  if (!flat_out.lossless) {
    double lossy = flat_out.rate;
    for (std::uint32_t step = 0; step < steps; ++step) {
      const double rate = (best + lossy) / 2;
      (attempt(rate, false).lossless ? best : lossy) = rate;
    }
    if (best == 0) best = lossy / 2;
  }
  for (int i = 1; i <= kLongAttempts; ++i) {
    const Attempt held = attempt(best, true);
    if (held.lossless) return {held.rate, best == 0};
    best = held.rate * (1 - kFirstRetreat * i);
  }
  return {};
}

}  // namespace gpuwire::detail
