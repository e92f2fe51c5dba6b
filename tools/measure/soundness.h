#pragma once

// Warnings about what makes a figure unsound. `row` names the figure.

#include <span>
#include <string>

#include "measure/report.h"

namespace gpuwire::detail {

/// Drift after warm-up, and a timer too coarse for the samples. By default that is the host's.
void check_samples(Report& report, const std::string& row, std::span<const double> samples_us,
                   std::optional<double> timer_step_us = {});
/// `busy_threads` is how many will run flat out on this machine.
void check_cores(Report& report, std::size_t busy_threads);
/// Call before giving the GPU any work.
void check_gpu_is_idle(Report& report, int gpu);

}  // namespace gpuwire::detail
