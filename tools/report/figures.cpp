#include "report/figures.h"

#include <map>

#include "measure/samples.h"
#include "measure/spread.h"
#include "report/row_kinds.h"

namespace gpuwire::detail {
namespace {

void add_rows(const ResultFile& file, const RowKind& kind, std::vector<Figure>& figures) {
  std::vector<std::string> naming = kind.variants;
  naming.insert(naming.begin(), kind.size);
  for (const Record& row : file.results) {
    const auto add = [&](const std::string& key, bool more_is_better) {
      figures.push_back({name_row(row, naming), key, more_is_better,
                         is_sound(row) ? number_in(row, key) : std::nullopt,
                         number_in(row, "noise/" + key)});
    };
    if (!kind.rate.empty()) add(kind.rate, true);
    if (!kind.has_latency) continue;
    add("p50_us", false);
    // A tail is too wild to judge by the threshold alone.
    if (number_in(row, "noise/p99_us")) add("p99_us", false);
  }
}

void add_plugin(const ResultFile& file, std::vector<Figure>& figures) {
  const std::string key = "mjobs_per_s";
  std::vector<double> intervals;
  for (const Record& row : file.results) {
    const auto rate = is_sound(row) ? number_in(row, key) : std::nullopt;
    if (cell_in(row, "row") == Cell(std::string("total"))) {
      figures.push_back({name_row(row, {"workload"}), key, true, rate, noise_of_mean(intervals)});
    } else if (rate) {
      intervals.push_back(*rate);
    }
  }
}

/// Its noise is that of counting rare events.
Figure share_lost(const std::string& row, const char* key, double lost, double kept) {
  const double total = lost + kept;
  if (!(lost >= 0 && total > 0)) return {row, key, false, {}, {}};
  return {row, key, false, 100 * lost / total, 100 * std::sqrt(lost) / total};
}

void add_accounts(const ResultFile& file, std::vector<Figure>& figures) {
  const auto add_rates = [&](const std::string& side, const std::vector<Record>& queues) {
    std::vector<double> rates;
    for (const auto& [seconds, rate] : rates_over_time(file, side + "_bytes"))
      rates.push_back(rate);
    double total = 0;
    for (const Record& queue : queues) total += number_in(queue, "rate_gbit_per_s").value_or(0);
    const auto noise = noise_of_mean(rates);
    for (const Record& queue : queues) {
      const auto rate = number_in(queue, "rate_gbit_per_s");
      figures.push_back(
          {side + " " + name_row(queue, {"interface", "queue"}), "rate_gbit_per_s", true, rate,
           noise && rate && total > 0 ? std::optional(*noise * *rate / total) : std::nullopt});
    }
  };
  add_rates("tx", file.tx);
  add_rates("rx", file.rx);
  for (const Record& queue : file.rx) {
    figures.push_back(share_lost("rx " + name_row(queue, {"interface", "queue"}), "dropped_percent",
                                 dropped_packets(queue), number_in(queue, "packets").value_or(0)));
  }
  for (const Record& stage : file.reorder) {
    const double placed = number_in(stage, "placed").value_or(0);
    figures.push_back(share_lost("reorder " + name_row(stage, {"name"}), "missing_percent",
                                 number_in(stage, "missing").value_or(0),
                                 number_in(stage, "filled").value_or(placed)));
    double discarded = 0;
    for (const char* key : {"late", "malformed", "overrun"})
      discarded += number_in(stage, key).value_or(0);
    figures.push_back(
        share_lost("reorder " + name_row(stage, {"name"}), "discarded_percent", discarded, placed));
  }
}

Figure average(const std::vector<Figure>& repeats) {
  Figure mean = repeats.front();
  const auto count = static_cast<double>(repeats.size());
  std::vector<double> values;
  double sum = 0;
  double within = 0;
  for (const Figure& figure : repeats) {
    if (!figure.value) return figure;
    values.push_back(*figure.value);
    sum += *figure.value;
    within = std::hypot(within, figure.noise.value_or(0));
  }
  mean.value = sum / count;
  if (const auto between = standard_deviation(values))
    mean.noise = std::max(*between / std::sqrt(count), within / count);
  return mean;
}

}  // namespace

std::vector<Figure> figures_of(const std::vector<ResultFile>& repeats) {
  std::vector<Figure> all;
  for (const ResultFile& file : repeats) {
    if (const RowKind* kind = find_row_kind(file.command)) add_rows(file, *kind, all);
    if (file.command == "bench plugin") add_plugin(file, all);
    if (file.command == "run") add_accounts(file, all);
  }
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  std::vector<std::vector<Figure>> groups;
  for (const Figure& figure : all) {
    const auto [place, is_new] = places.try_emplace({figure.row, figure.key}, groups.size());
    if (is_new) groups.emplace_back();
    groups[place->second].push_back(figure);
  }
  std::vector<Figure> figures(groups.size());
  std::transform(groups.begin(), groups.end(), figures.begin(), average);
  return figures;
}

std::vector<std::pair<double, double>> rates_over_time(const ResultFile& file,
                                                       const std::string& total) {
  const auto seconds = numbers_in(file.extras, "timeline/seconds");
  const auto bytes = numbers_in(file.extras, "timeline/" + total);
  std::vector<std::pair<double, double>> rates;
  for (std::size_t i = 0; i < std::min(seconds.size(), bytes.size()); ++i) {
    const double time = seconds[i] - (i == 0 ? 0 : seconds[i - 1]);
    if (time > 0)
      rates.emplace_back(seconds[i], (bytes[i] - (i == 0 ? 0 : bytes[i - 1])) * 8e-9 / time);
  }
  return rates;
}

}  // namespace gpuwire::detail
