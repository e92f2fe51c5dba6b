#include "bench/commands.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

bool uses_gpu(const BenchOptions& options, Report& report) {
  const bool gpu = options.device.empty() ? gpu_count() > 0 : options.device == "gpu";
  if (gpu) require_gpu(options.gpu, "--device gpu");
  report.gpu = options.gpu;
  report.settings.emplace_back("device", gpu ? "gpu" : "cpu");
  return gpu;
}

}  // namespace gpuwire::detail
