#pragma once

// The commands. Each adds to a report as it goes, and throws Error or calls Report::fail.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/replay.h"
#include "gpuwire/recorder.h"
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
  std::string mode = "both";      ///< Or "tx", "rx", "server" or "client".
  std::string output;
  std::string record;
  RecorderOptions recorder;
  ReplayOptions replay;
  std::string metrics;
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
  std::vector<std::string> methods{"counter"};
  std::uint64_t total_bytes = std::uint64_t{256} << 20;
  /// 0 for one batch of total_bytes, or for 8 MiB if a method other than the counter is timed.
  std::uint64_t batch_bytes = 0;
  double loss = 0;
  double duplicate = 0;
  std::uint32_t iters = 9;
};

void bench_reorder(const ReorderBenchOptions& options, Report& report);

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

struct RecordBenchOptions : BenchOptions {
  std::string folder = ".";
  std::vector<std::string> formats{"pcap", "raw"};
  WriteMethod method = WriteMethod::automatic;
  std::uint32_t size = 8000;
  std::uint64_t total_bytes = std::uint64_t{1} << 30;
  std::uint32_t iters = 3;
};

void bench_record(const RecordBenchOptions& options, Report& report);

/// Throws an Error that names the flag.
void require_range(std::string_view flag, std::uint64_t value, std::uint64_t least,
                   std::uint64_t most);

/// Whether a benchmark runs on the GPU. Throws Error if it must and there is none.
bool uses_gpu(const BenchOptions& options, Report& report);

}  // namespace gpuwire::detail
