#include "report/plots.h"

#include <map>

#include "report/figures.h"
#include "report/row_kinds.h"

namespace gpuwire::detail {
namespace {

void add_point(Points& points, std::optional<double> x, std::optional<double> y) {
  if (x && y) points.emplace_back(*x, *y);
}

Points zip(std::span<const double> xs, std::span<const double> ys) {
  Points points;
  for (std::size_t i = 0; i < std::min(xs.size(), ys.size()); ++i)
    points.emplace_back(xs[i], ys[i]);
  return points;
}

/// Draws the rows of a benchmark.
class RowCharts {
 public:
  RowCharts(const Runs& runs, const RowKind& kind) : runs_(runs), kind_(kind) {
    std::vector<const Record*> rows;
    for (const ResultFile* run : runs) {
      for (const Record& row : run->results) rows.push_back(&row);
    }
    std::copy_if(kind.variants.begin(), kind.variants.end(), std::back_inserter(variants_),
                 [&](const std::string& key) { return differs(rows, key); });
    sweeps_size = differs(rows, kind.size);
  }

  Chart by_size(Chart chart, const std::string& key, const std::string& limit) const {
    for (const ResultFile* run : runs_) {
      std::map<std::string, std::size_t> places;
      for (const Record& row : run->results) {
        if (!is_sound(row)) continue;
        const std::string variant = name_row(row, variants_);
        const auto [place, is_new] = places.try_emplace(variant, chart.series.size());
        if (is_new) chart.series.push_back({variant, label(*run, variant), {}});
        Series& series = chart.series[place->second];
        add_point(series.points, number_in(row, kind_.size), number_in(row, key));
        add_point(series.dashed, number_in(row, kind_.size), number_in(row, limit));
      }
    }
    return chart;
  }

  Chart tails() const {
    Chart chart{"Latency by percentile", "Percentile", AxisScale::tail, "µs", AxisScale::log};
    for (const ResultFile* run : runs_) {
      for (const Record& row : run->results) {
        std::string name = Axis::label_of(AxisScale::bytes, number_in(row, kind_.size).value_or(0));
        if (!variants_.empty()) name += " " + name_row(row, variants_);
        chart.series.push_back(
            {name, label(*run, name) + (is_sound(row) ? "" : " (unsound)"), curve_of(row)});
      }
    }
    return chart;
  }

  bool sweeps_size = false;

 private:
  static Points curve_of(const Record& row) {
    Points curve =
        zip(numbers_in(row, "latency_curve/percent"), numbers_in(row, "latency_curve/us"));
    if (!curve.empty()) return curve;
    for (const auto& [percent, key] :
         {std::pair{50.0, "p50_us"}, {99, "p99_us"}, {99.9, "p999_us"}})
      add_point(curve, percent, number_in(row, key));
    return curve;
  }

  std::string label(const ResultFile& run, const std::string& row) const {
    return row.empty() ? run.name : runs_.size() == 1 ? row : run.name + ": " + row;
  }

  const Runs& runs_;
  const RowKind& kind_;
  std::vector<std::string> variants_;
};

std::vector<Chart> charts_of_rows(const Runs& runs, const RowKind& kind) {
  const RowCharts rows(runs, kind);
  std::vector<Chart> charts;
  if (!kind.rate.empty()) {
    const bool in_bits = kind.rate.ends_with("gbit_per_s");
    charts.push_back(
        rows.by_size({"Bandwidth by size", "Size", AxisScale::bytes, in_bits ? "Gb/s" : "GB/s",
                      AxisScale::linear, in_bits ? "plain sockets" : "the limit"},
                     kind.rate, kind.rate_limit));
  }
  if (kind.has_latency && rows.sweeps_size) {
    charts.push_back(rows.by_size(
        {"Median latency by size", "Size", AxisScale::bytes, "µs", AxisScale::log, "the limit"},
        "p50_us", "limit_us"));
  }
  if (kind.has_latency) charts.push_back(rows.tails());
  return charts;
}

std::vector<Chart> charts_of_time(const Runs& runs) {
  Chart rate{"Rate over time", "Seconds",         AxisScale::linear,
             "Gb/s received",  AxisScale::linear, "sent"};
  Chart loss{"Loss over time",  "Seconds",
             AxisScale::linear, "Packets dropped or discarded so far",
             AxisScale::linear, "missing from batches, or still to come"};
  Chart jobs{"Rate over time", "Seconds", AxisScale::linear, "Million jobs a second",
             AxisScale::linear};
  for (const ResultFile* run : runs) {
    const auto so_far = [&](const std::string& total) {
      return zip(numbers_in(run->extras, "timeline/seconds"),
                 numbers_in(run->extras, "timeline/" + total));
    };
    rate.series.push_back({run->name, run->name,
                           run->rx.empty() ? Points{} : rates_over_time(*run, "rx_bytes"),
                           run->tx.empty() ? Points{} : rates_over_time(*run, "tx_bytes")});
    if (!run->rx.empty()) {
      Points gone = so_far("dropped");
      const Points discarded = so_far("discarded");
      for (std::size_t i = 0; i < std::min(gone.size(), discarded.size()); ++i)
        gone[i].second += discarded[i].second;
      loss.series.push_back(
          {run->name, run->name, gone, run->reorder.empty() ? Points{} : so_far("missing")});
    }
    Series& series = jobs.series.emplace_back(Series{run->name, run->name, {}});
    for (const Record& row : run->results) {
      if (cell_in(row, "row") == Cell(std::string("interval")))
        add_point(series.points, number_in(row, "end_s"), number_in(row, "mjobs_per_s"));
    }
  }
  return {rate, loss, jobs};
}

}  // namespace

std::vector<Chart> charts_of(const Runs& runs) {
  const RowKind* const kind = find_row_kind(runs.front()->command);
  return kind != nullptr ? charts_of_rows(runs, *kind) : charts_of_time(runs);
}

}  // namespace gpuwire::detail
