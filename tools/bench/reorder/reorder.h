#pragma once

#include "bench/common/options.h"

namespace gpuwire::detail {

struct ReorderBenchOptions : BenchOptions {
  std::string source;  ///< "device", "pinned", "host", or empty for the device's own memory.
  std::vector<std::uint64_t> sizes{256, 1024, 8192};
  std::vector<std::uint64_t> offsets{42, 64};
  std::vector<std::string> conversions{"copy", "int8:fp32"};
  std::vector<std::string> methods{"counter"};
  std::uint64_t total_bytes = std::uint64_t{256} << 20;
  /// 0 for one batch of total_bytes, or for 8 MiB if a method other than the counter is timed.
  std::uint64_t batch_bytes = 0;
  double loss = 0;
  double duplicate = 0;
  std::uint32_t iters = 9;
};

void bench_reorder(const ReorderBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
