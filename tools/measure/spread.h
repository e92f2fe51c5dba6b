#pragma once

// What a result file keeps of a row's samples, for `report` and `compare`. Samples are in the order
// in which they were taken.

#include <span>

#include "measure/report.h"

namespace gpuwire::detail {

/// The standard error of a percentile: by the ranks around it, or by its spread between tenths of
/// the run if that is more. Empty if there are too few samples.
std::optional<double> noise_of_percentile(std::span<const double> samples, double percent);
/// The same for the mean, by tenths of the run.
std::optional<double> noise_of_mean(std::span<const double> samples);

/// `latency_curve`, and the `noise` of p50_us and p99_us.
Record describe_latency(std::span<const double> samples_us);

enum class Average { mean, median };

/// The `noise` of bw_gb_per_s, which is `rate`: in proportion to that average, or to its inverse.
Record::value_type describe_rate(std::optional<double> rate, std::span<const double> samples,
                                 Average average = Average::median);

}  // namespace gpuwire::detail
