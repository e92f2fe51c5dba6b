#pragma once

#include <vector>

#include "run/accounts.h"

namespace gpuwire::detail {

/// A run's totals over time. They are read less often as it goes on, so that memory is bounded.
class Timeline {
 public:
  static constexpr std::size_t kMostReadings = 1000;

  Timeline() { readings_.reserve(kMostReadings); }

  bool is_due(double seconds) const { return seconds >= due_; }

  void add(double seconds, const Totals& totals) {
    if (readings_.size() == kMostReadings) {
      for (std::size_t i = 0; i < kMostReadings / 2; ++i) readings_[i] = readings_[2 * i + 1];
      readings_.resize(kMostReadings / 2);
      interval_ *= 2;
    }
    readings_.emplace_back(seconds, totals);
    due_ = seconds + interval_;
  }

  /// Adds the result file's `timeline`.
  void describe(Record& extras) const {
    const auto add_column = [&](const std::string& key, const auto& value_of) {
      std::vector<double> column;
      column.reserve(readings_.size());
      for (const Reading& reading : readings_) column.push_back(value_of(reading));
      extras.emplace_back("timeline/" + key, column);
    };
    add_column("seconds", [](const Reading& reading) { return reading.first; });
    for (const auto& total : {std::pair{"rx_bytes", &Totals::rx_bytes},
                              {"tx_bytes", &Totals::tx_bytes},
                              {"dropped", &Totals::dropped},
                              {"discarded", &Totals::discarded},
                              {"missing", &Totals::missing}}) {
      add_column(total.first, [&](const Reading& reading) { return reading.second.*total.second; });
    }
  }

 private:
  using Reading = std::pair<double, Totals>;

  std::vector<Reading> readings_;
  double interval_ = 0.1;
  double due_ = interval_;
};

}  // namespace gpuwire::detail
