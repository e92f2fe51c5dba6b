#pragma once

#include <memory>

#include "config/workload.h"
#include "gpuwire/stream.h"
#include "run/stream_task.h"

namespace gpuwire::detail {

/// Sends a socket_bench_* section's messages, and waits for those that it expects. Something else
/// has to take the bursts.
std::unique_ptr<StreamTask> make_socket_bench(const BenchMessages& section, Stream& stream);

}  // namespace gpuwire::detail
