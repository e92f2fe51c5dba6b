#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "measure/report.h"
#include "memory/buffer.h"

namespace gpuwire::detail {

/// What the benchmarks of the packet path take.
struct BenchOptions {
  std::string device;  ///< "cpu", "gpu", or empty for the GPU if there is one.
  int gpu = 0;
  std::string csv;
  std::string samples;
};

/// Throws an Error that names the flag.
void require_range(std::string_view flag, std::uint64_t value, std::uint64_t least,
                   std::uint64_t most);

/// Whether a benchmark runs on the GPU. Throws Error if it must and there is none.
bool uses_gpu(const BenchOptions& options, Report& report);

struct PacketPathChoice {
  std::string source_name;
  Placement source;
  Placement output;
};

/// Where packets and batches are, by --device and --source. Throws Error.
PacketPathChoice choose_packet_path(BenchOptions options, const std::string& source,
                                    Report& report);

}  // namespace gpuwire::detail
