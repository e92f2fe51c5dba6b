#pragma once

#include "bench/common/options.h"
#include "run/run.h"

namespace gpuwire::detail {

struct RawLatOptions {
  ConfigOptions config;  ///< With no path, UDP on loopback.
  bool portable = false;
  std::vector<std::uint64_t> sizes{64, 128, 256, 512, 1024, 2048, 4096, 8192};
  std::uint32_t iters = 10000;
  std::uint32_t warmup_iters = 1000;
  double timeout_us = 100000;
  std::string csv;
  std::string samples;
};

void bench_raw_lat(const RawLatOptions& options, Report& report);

}  // namespace gpuwire::detail
