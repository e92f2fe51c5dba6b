#pragma once

#include <string>
#include <vector>

namespace gpuwire::detail {

enum class AxisScale {
  linear,  ///< From zero.
  span,    ///< Linear too, but only as far as the values reach, which may be below zero.
  log,
  bytes,
  tail,  ///< Percentiles, with equal room for each further 9.
};

/// Maps values to a chart's edge, between round numbers.
class Axis {
 public:
  struct Tick {
    double place;
    std::string label;
  };

  static bool can_show(AxisScale scale, double value);
  static std::string label_of(AxisScale scale, double value);

  /// Both are values that it can show.
  Axis(AxisScale scale, double least, double most);

  /// From 0 to 1.
  double place(double value) const;
  const std::vector<Tick>& ticks() const { return ticks_; }

 private:
  std::vector<double> choose_ticks(double least, double most);

  AxisScale scale_;
  double low_ = 0;  ///< Both after stretching.
  double high_ = 1;
  std::vector<Tick> ticks_;
};

}  // namespace gpuwire::detail
