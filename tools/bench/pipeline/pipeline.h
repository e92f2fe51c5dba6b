#pragma once

#include <functional>

#include "base/clock.h"
#include "bench/common/options.h"
#include "gpuwire/stream.h"

namespace gpuwire::detail {

/// A batch that a consumer has had, complete.
struct TakenBatch {
  std::int64_t id = 0;
  double present_share = 0;
  TimePoint time;
};

/// Takes batches for so many seconds, and turns each into a tensor of that library.
using PipelineLoop = std::function<std::vector<TakenBatch>(Stream&, Reorder&, double seconds,
                                                           const std::string& library)>;

struct PipelineBenchOptions : BenchOptions {
  std::string source;  ///< "device", "pinned", "host", or empty for the device's own memory.
  std::vector<std::uint64_t> sizes{1024, 8192};
  std::vector<std::uint64_t> queues{1};
  std::vector<std::string> methods{"counter"};
  std::vector<std::uint64_t> sources{4};
  std::vector<std::string> conversions{"copy"};
  std::uint64_t batch_bytes = std::uint64_t{8} << 20;
  std::uint64_t ring_bytes = std::uint64_t{1} << 30;
  double loss = 0;
  double duplicate = 0;
  std::uint64_t shuffle = 1;
  double rate_gbit_per_s = 0;  ///< 0 for unpaced.
  double seconds = 1;
  std::vector<std::string> loads{"none"};
  std::uint32_t reserved_multiprocessors = 0;
  bool sends_again = false;   ///< The consumer gives each batch to a Sender.
  PipelineLoop foreign_loop;  ///< If set, it takes turns with the C++ loop.
};

void bench_pipeline(const PipelineBenchOptions& options, Report& report);

}  // namespace gpuwire::detail
