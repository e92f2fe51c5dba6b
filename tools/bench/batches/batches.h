#pragma once

#include <functional>

#include "bench/common/options.h"
#include "gpuwire/stream.h"

namespace gpuwire::detail {

/// Turns `count` batches into a library's tensors, and returns the seconds that it took.
using BatchLoop =
    std::function<double(Stream&, Reorder&, std::uint32_t count, const std::string& library)>;

struct BatchesBenchOptions : BenchOptions {
  BatchLoop loop;
  std::string library;
  std::uint32_t size = 8192;
  std::uint32_t batch_bytes = 8U << 20;
  std::uint32_t batches = 64;
  std::uint32_t iters = 15;
};

void bench_batches(const BatchesBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
