#pragma once

#include "report/result_file.h"

namespace gpuwire::detail {

/// A number by which a run can be judged.
struct Figure {
  std::string row;
  std::string key;
  bool more_is_better = true;
  std::optional<double> value;  ///< Empty if the row is unsound, or lacks it.
  std::optional<double> noise;  ///< Its standard error.
};

/// Those of one or more repeats of a run: their means, with the spread between them as noise.
std::vector<Figure> figures_of(const std::vector<ResultFile>& repeats);

/// The rate between readings of the timeline's `total`, in Gb/s, at each reading's time.
std::vector<std::pair<double, double>> rates_over_time(const ResultFile& file,
                                                       const std::string& total);

}  // namespace gpuwire::detail
