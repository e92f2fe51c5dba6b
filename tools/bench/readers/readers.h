#pragma once

#include "bench/common/options.h"

namespace gpuwire::detail {

struct ReadersBenchOptions : BenchOptions {
  std::uint32_t readers = 4;
  std::uint32_t size = 8192;
  std::uint32_t batch_bytes = 8U << 20;
  double seconds = 1;
  std::uint32_t iters = 3;
};

void bench_readers(const ReadersBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
