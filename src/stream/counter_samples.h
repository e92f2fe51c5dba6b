#pragma once

#include "gpuwire/stream.h"
#include "stream/running_stream.h"

namespace gpuwire::detail {

/// Call while no live change is under way.
std::vector<CounterSample> sample_counters(const Config& config, RunningStream& running);

}  // namespace gpuwire::detail
