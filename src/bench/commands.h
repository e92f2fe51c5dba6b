#pragma once

// The commands. Each adds to a report as it goes, and throws Error or calls Report::fail.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuwire/stream.h"
#include "measure/report.h"

namespace gpuwire::detail {

struct ConfigOptions {
  std::string path;
  std::vector<std::string> overrides;
};

void check_command(const ConfigOptions& options, Report& report);

struct RunOptions {
  ConfigOptions config;
  StreamOptions stream;
  std::optional<double> seconds;  ///< 0 is no limit.
  std::string output;
  std::string record;
};

void run_command(const RunOptions& options, Report& report);

struct DoctorOptions {
  std::string root = "/";  ///< Holds sys/ and proc/.
  std::string topology;
};

void doctor_command(const DoctorOptions& options, Report& report);

/// What the benchmarks of the packet path take.
struct BenchOptions {
  std::string device;  ///< "cpu", "gpu", or empty for the GPU if there is one.
  int gpu = 0;
  std::string csv;
  std::string samples;
};

struct ReorderBenchOptions : BenchOptions {
  std::string source;  ///< "device", "pinned", "host", or empty for the device's own memory.
  std::vector<std::uint64_t> sizes{256, 1024, 8192};
  std::vector<std::uint64_t> offsets{42, 64};
  std::vector<std::string> conversions{"copy", "int8:fp32"};
  std::uint64_t total_bytes = std::uint64_t{256} << 20;
  std::uint64_t batch_bytes = 0;  ///< 0 for one batch of total_bytes.
  double loss = 0;
  double duplicate = 0;
  std::uint32_t iters = 9;
};

void bench_reorder(const ReorderBenchOptions& options, Report& report);

struct IngestBenchOptions : BenchOptions {
  std::vector<std::uint64_t> sizes{1024, 8000};
  std::vector<std::uint64_t> queues{1};
  std::vector<std::string> paths{"gso", "no-gso", "plain"};
  double trial_seconds = 0.5;
  double seconds = 2;
  std::uint32_t steps = 4;
};

void bench_ingest(const IngestBenchOptions& options, Report& report);

/// Whether a benchmark runs on the GPU. Throws Error if it must and there is none.
bool uses_gpu(const BenchOptions& options, Report& report);

}  // namespace gpuwire::detail
