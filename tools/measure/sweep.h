#pragma once

#include "measure/interrupt.h"
#include "measure/table.h"

namespace gpuwire::detail {

/// What every benchmark is: a table with a row for each point that it measures, and the raw
/// samples.
class Sweep : public Table {
 public:
  /// `options` has the paths of --csv and --samples. Of two processes, only one writes those.
  template <class Options>
  Sweep(Report& report, std::vector<Column> columns, const Options& options,
        bool writes_files = true)
      : Table(report, std::move(columns), writes_files ? options.csv : ""),
        samples(writes_files ? options.samples : ""),
        report_(report) {}

  /// Calls `measure` with every combination of one value from each list, the last varying fastest,
  /// until an interrupt. The files get the rows so far, however it ends.
  template <class Measure, class... Lists>
  void run(const Measure& measure, const Lists&... lists) {
    keep_rows([&] { combine(measure, lists...); });
  }

  CsvFile samples;

 private:
  template <class Measure>
  static void combine(const Measure& measure) {
    measure();
  }
  template <class Measure, class List, class... Lists>
  static void combine(const Measure& measure, const List& list, const Lists&... others) {
    for (const auto& value : list) {
      if (!interrupted()) combine([&](const auto&... rest) { measure(value, rest...); }, others...);
    }
  }
  void keep_rows(const std::function<void()>& body);

  Report& report_;
};

}  // namespace gpuwire::detail
