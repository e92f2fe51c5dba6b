#pragma once

#include "bench/common/options.h"
#include "gpuwire/recorder.h"

namespace gpuwire::detail {

struct RecordBenchOptions : BenchOptions {
  std::string folder = ".";
  std::vector<std::string> formats{"pcap", "raw"};
  WriteMethod method = WriteMethod::automatic;
  std::uint32_t size = 8000;
  std::uint64_t total_bytes = std::uint64_t{1} << 30;
  std::uint32_t iters = 3;
};

void bench_record(const RecordBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
