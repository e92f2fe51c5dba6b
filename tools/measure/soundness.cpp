#include "measure/soundness.h"

#include <fmt/core.h>

#include <fstream>

#include "base/clock.h"
#include "base/thread.h"
#include "measure/samples.h"
#include "memory/cuda.h"
#include "system/nvml.h"

namespace gpuwire::detail {
namespace {

/// The least time between two readings that differ.
double host_clock_step_us() {
  Duration step = Duration::max();
  for (int i = 0; i < 16; ++i) {
    const TimePoint start = Clock::now();
    TimePoint next = start;
    while (next == start) next = Clock::now();
    step = std::min(step, next - start);
  }
  return to_seconds(step) * 1e6;
}

/// The least of several readings, so that a passing task does not count.
std::size_t other_running_tasks() {
  std::size_t least = SIZE_MAX;
  for (int i = 0; i < 5; ++i) {
    std::ifstream load("/proc/loadavg");
    double average = 0;
    std::size_t running = 1;
    load >> average >> average >> average >> running;
    least = std::min(least, std::max<std::size_t>(running, 1) - 1);
    std::this_thread::sleep_for(4ms);
  }
  return least;
}

}  // namespace

void check_samples(Report& report, const std::string& row, std::span<const double> samples_us,
                   std::optional<double> timer_step_us) {
  constexpr double kWorstDrift = 0.1;
  if (samples_us.empty()) return;
  const double step_us = timer_step_us ? *timer_step_us : host_clock_step_us();
  if (median(samples_us) < 10 * step_us)
    report.warn(row + ": the timer is coarse, with under ten of its steps in a sample");
  // A change of a step or two is the clock's doing.
  const double change = drift(samples_us);
  if (change > kWorstDrift && change * median(samples_us) > 2 * step_us)
    report.warn(fmt::format("{}: the time drifted by {:.0f}% after warm-up", row, 100 * change));
}

void check_cores(Report& report, std::size_t busy_threads) {
  const std::size_t cores = allowed_cores().size();
  if (busy_threads > cores) {
    report.warn(
        fmt::format("the cores are oversubscribed: {} busy threads share {}", busy_threads, cores));
  } else if (const std::size_t others = other_running_tasks();
             busy_threads + others > std::thread::hardware_concurrency()) {
    report.warn(fmt::format("the cores are shared with {} other running tasks", others));
  }
}

void check_gpu_is_idle(Report& report, int gpu) {
  constexpr unsigned kIdlePercent = 10;
  const auto busy = gpu_busy_percent(cuda::device_info(gpu).pci_address);
  if (busy > kIdlePercent)
    report.warn(fmt::format("GPU {} was {}% busy before the benchmark began", gpu, *busy));
}

}  // namespace gpuwire::detail
