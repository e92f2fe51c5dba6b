#include "measure/spread.h"

#include "measure/samples.h"

namespace gpuwire::detail {
namespace {

/// Neighbouring samples share the machine's moods, so they are not independent; tenths nearly are.
template <class Statistic>
std::optional<double> noise_by_tenths(std::span<const double> samples, const Statistic& statistic) {
  const std::size_t parts = std::min<std::size_t>(samples.size(), 10);
  std::vector<double> values;
  for (std::size_t i = 0; i < parts; ++i) {
    const std::size_t first = i * samples.size() / parts;
    const std::size_t end = (i + 1) * samples.size() / parts;
    const std::optional<double> value = statistic(samples.subspan(first, end - first));
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  if (parts < 3) return std::nullopt;
  return *standard_deviation(values) / std::sqrt(static_cast<double>(parts));
}

std::vector<double> sorted_copy(std::span<const double> samples) {
  std::vector<double> sorted(samples.begin(), samples.end());
  std::sort(sorted.begin(), sorted.end());
  return sorted;
}

double at_rank(const std::vector<double>& sorted, double rank) {
  const double whole = std::clamp(std::ceil(rank - 1e-6), 1.0, static_cast<double>(sorted.size()));
  return sorted[static_cast<std::size_t>(whole) - 1];
}

}  // namespace

std::optional<double> noise_of_percentile(std::span<const double> samples, double percent) {
  if (samples.size() < 3 || !percentile(samples, percent)) return std::nullopt;
  const std::vector<double> sorted = sorted_copy(samples);
  const double rank = static_cast<double>(sorted.size()) * percent / 100;
  const double reach = std::max(1.0, std::sqrt(rank * (1 - percent / 100)));
  const double by_ranks = (at_rank(sorted, rank + reach) - at_rank(sorted, rank - reach)) / 2;
  // Tenths of a sample or two would bring back the outliers that a percentile is there to ignore.
  if (samples.size() < 100) return by_ranks;
  const auto of_part = [&](std::span<const double> part) { return percentile(part, percent); };
  return std::max(by_ranks, noise_by_tenths(samples, of_part).value_or(0));
}

std::optional<double> noise_of_mean(std::span<const double> samples) {
  return noise_by_tenths(samples, mean);
}

Record describe_latency(std::span<const double> samples_us) {
  constexpr double kPointsPerNine = 8;
  const std::vector<double> sorted = sorted_copy(samples_us);
  const auto count = static_cast<double>(sorted.size());
  std::vector<double> percents;
  std::vector<double> times;
  const auto add = [&](double beyond) {
    percents.push_back(100 * (1 - beyond));
    times.push_back(at_rank(sorted, count * (1 - beyond)));
  };
  for (int step = 0; std::pow(10, -step / kPointsPerNine) * count > 1 - 1e-6; ++step)
    add(std::pow(10, -step / kPointsPerNine));
  if (!sorted.empty()) add(0.5 / count);  // The slowest.
  return {{"latency_curve/percent", percents},
          {"latency_curve/us", times},
          {"noise/p50_us", or_null(noise_of_percentile(samples_us, 50))},
          {"noise/p99_us", or_null(noise_of_percentile(samples_us, 99))}};
}

Record::value_type describe_rate(std::optional<double> rate, std::span<const double> samples,
                                 Average average) {
  const bool by_mean = average == Average::mean;
  const auto noise = by_mean ? noise_of_mean(samples) : noise_of_percentile(samples, 50);
  const double middle = !noise ? 0 : by_mean ? mean(samples) : median(samples);
  return {"noise/bw_gb_per_s", rate && middle > 0 ? Cell(*rate * *noise / middle) : Cell()};
}

}  // namespace gpuwire::detail
