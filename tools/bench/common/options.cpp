// The checks that benchmarks make of their options.

#include <fmt/core.h>

#include "bench/common/options.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

void require_range(std::string_view flag, std::uint64_t value, std::uint64_t least,
                   std::uint64_t most) {
  if (value >= least && value <= most) return;
  throw Error(Layer::config, fmt::format("{}: {} is out of range", flag, value),
              fmt::format("Give a number from {} to {}.", least, most));
}

bool uses_gpu(const BenchOptions& options, Report& report) {
  const bool gpu = options.device.empty() ? gpu_count() > 0 : options.device == "gpu";
  if (gpu) require_gpu(options.gpu, "--device gpu");
  report.gpu = options.gpu;
  report.settings.emplace_back("device", gpu ? "gpu" : "cpu");
  return gpu;
}

}  // namespace gpuwire::detail
