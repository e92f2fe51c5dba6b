#include "report/axis.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace gpuwire::detail {
namespace {

constexpr double kMostTicks = 7;
constexpr double kSlack = 1e-9;

double stretch(AxisScale scale, double value) {
  switch (scale) {
    case AxisScale::log:
      return std::log10(value);
    case AxisScale::bytes:
      return std::log2(value);
    case AxisScale::tail:
      return -std::log10(1 - value / 100);
    default:
      return value;
  }
}

/// 1, 2, 5, 10 and so on, by index; 0 is 1.
double round_number(int index) {
  const int decade = static_cast<int>(std::floor(index / 3.0));
  return std::array{1, 2, 5}[index - 3 * decade] * std::pow(10, decade);
}

int index_at_or_above(double value) {
  int index = 3 * static_cast<int>(std::floor(std::log10(value)));
  while (round_number(index) < value * (1 - kSlack)) ++index;
  return index;
}

}  // namespace

bool Axis::can_show(AxisScale scale, double value) {
  if (scale == AxisScale::tail) return value >= 0 && value < 100 - 1e-10;
  if (scale == AxisScale::span) return std::abs(value) < 1e30;
  return value < 1e30 && (value > 1e-30 || (value == 0 && scale == AxisScale::linear));
}

std::string Axis::label_of(AxisScale scale, double value) {
  if (scale == AxisScale::tail)
    return fmt::format("{:.{}g}%", value, 3 + static_cast<int>(stretch(scale, value)));
  const bool is_bytes = scale == AxisScale::bytes;
  const double unit = is_bytes ? 1024 : 1000;
  std::size_t step = 0;
  if (is_bytes || value >= 10000) {
    for (; value >= unit && step < 4; ++step) value /= unit;
  }
  return fmt::format("{:.4g}{}", value,
                     (is_bytes ? std::array{" B", " KiB", " MiB", " GiB", " TiB"}
                               : std::array{"", "k", "M", "G", "T"})[step]);
}

Axis::Axis(AxisScale scale, double least, double most) : scale_(scale) {
  for (const double value : choose_ticks(least, most))
    ticks_.push_back({place(value), label_of(scale, value)});
}

double Axis::place(double value) const {
  return (stretch(scale_, value) - low_) / (high_ - low_);
}

std::vector<double> Axis::choose_ticks(double least, double most) {
  std::vector<double> values;
  if (scale_ == AxisScale::linear) {
    const double step = most > 0 ? round_number(index_at_or_above(most / (kMostTicks - 1))) : 1;
    const int steps = std::max(1, static_cast<int>(std::ceil(most / step - kSlack)));
    high_ = steps * step;
    for (int i = 0; i <= steps; ++i) values.push_back(i * step);
    return values;
  }
  if (scale_ == AxisScale::span) {
    const double step =
        round_number(index_at_or_above(std::max(most - least, 1e-3) / (kMostTicks - 1)));
    const double first = std::floor(least / step + kSlack);
    const int steps = std::max(1, static_cast<int>(std::ceil(most / step - kSlack) - first));
    for (int i = 0; i <= steps; ++i) values.push_back((first + i) * step);
    low_ = values.front();
    high_ = values.back();
    return values;
  }
  if (scale_ == AxisScale::log && most / least < 100) {
    const int first = index_at_or_above(least * (1 + 2 * kSlack)) - 1;
    const int last = std::max(index_at_or_above(most), first + 1);
    for (int index = first; index <= last; ++index) values.push_back(round_number(index));
    low_ = std::log10(values.front());
    high_ = std::log10(values.back());
    return values;
  }
  low_ = scale_ == AxisScale::tail ? 0 : std::floor(stretch(scale_, least) + kSlack);
  high_ = std::ceil(stretch(scale_, most) - kSlack);
  if (high_ <= low_ && scale_ != AxisScale::tail) --low_;
  high_ = std::max(high_, low_ + (most == least && scale_ != AxisScale::tail ? 2 : 1));
  const int step = static_cast<int>(std::ceil((high_ - low_) / kMostTicks));
  for (int power = static_cast<int>(low_); power <= high_; power += step) {
    values.push_back(scale_ == AxisScale::bytes ? std::pow(2, power)
                     : scale_ == AxisScale::log ? std::pow(10, power)
                     : power == 0               ? 50
                                                : 100 - std::pow(10, 2 - power));
  }
  return values;
}

}  // namespace gpuwire::detail
