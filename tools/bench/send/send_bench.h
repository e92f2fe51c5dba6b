#pragma once

#include "bench/common/options.h"

namespace gpuwire::detail {

struct SendBenchOptions : BenchOptions {
  std::vector<std::string> paths{"memory", "udp"};
  std::vector<std::uint64_t> sizes{1024, 8192};
  std::vector<std::string> methods{"spead"};
  std::vector<std::string> conversions{"copy"};
  std::uint64_t batch_bytes = std::uint64_t{8} << 20;
  double rate_gbit_per_s = 1;  ///< For the path `paced`.
  double seconds = 1;
};

void bench_send(const SendBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
