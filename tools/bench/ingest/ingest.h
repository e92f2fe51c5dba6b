#pragma once

#include "bench/common/options.h"

namespace gpuwire::detail {

struct IngestBenchOptions : BenchOptions {
  std::vector<std::uint64_t> sizes{1024, 8000};
  std::vector<std::uint64_t> queues{1};
  std::vector<std::uint64_t> tx_queues;  ///< Empty for as many as receive.
  std::vector<std::string> paths{"gso", "no-gso", "plain"};
  double trial_seconds = 0.5;
  double seconds = 2;
  std::uint32_t steps = 4;
};

void bench_ingest(const IngestBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
