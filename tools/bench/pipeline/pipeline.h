#pragma once

#include "bench/common/options.h"

namespace gpuwire::detail {

struct PipelineBenchOptions : BenchOptions {
  std::string source;  ///< "device", "pinned", "host", or empty for the device's own memory.
  std::vector<std::uint64_t> sizes{1024, 8192};
  std::vector<std::uint64_t> queues{1};
  std::vector<std::string> methods{"counter"};
  std::vector<std::uint64_t> sources{4};
  std::vector<std::string> conversions{"copy"};
  std::uint64_t batch_bytes = std::uint64_t{8} << 20;
  std::uint64_t ring_bytes = std::uint64_t{1} << 30;
  double loss = 0;
  double duplicate = 0;
  std::uint64_t shuffle = 1;
  double rate_gbit_per_s = 0;  ///< 0 for unpaced.
  double seconds = 1;
  bool beside_matmul = false;
};

void bench_pipeline(const PipelineBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
