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

PacketPathChoice choose_packet_path(BenchOptions options, const std::string& source,
                                    Report& report) {
  if (options.device.empty() && !source.empty()) options.device = source == "host" ? "cpu" : "gpu";
  const bool gpu = uses_gpu(options, report);
  const std::string name = source.empty() ? (gpu ? "device" : "host") : source;
  if (name == (gpu ? "host" : "device")) {
    throw Error(Layer::config,
                fmt::format("--device {} cannot read --source {}", options.device, name),
                "The GPU reads device or pinned memory; the CPU reads host or pinned memory.");
  }
  const MemoryKind kind = name == "device"   ? MemoryKind::device
                          : name == "pinned" ? MemoryKind::host_pinned
                                             : MemoryKind::host;
  return {name,
          {kind, name == "host" ? 0 : options.gpu, "the packets"},
          {gpu ? MemoryKind::device : MemoryKind::host, gpu ? options.gpu : 0, "the copy"}};
}

}  // namespace gpuwire::detail
