#pragma once

#include "base/thread.h"
#include "bench/xfer/xfer.h"

namespace gpuwire::detail {

struct KvOptions {
  XferOptions xfer;  ///< For the ranks, the memory, the transport and the iterations.
  std::uint64_t layers = 32;
  std::uint64_t block_bytes = 32768;
  std::vector<std::uint64_t> blocks{4, 128};
  bool uses_allocate = false;  ///< For host memory.
  unsigned workers = usual_workers();
};

void bench_kv(const KvOptions& options, Report& report);

}  // namespace gpuwire::detail
