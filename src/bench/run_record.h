#pragma once

#include "bench/commands.h"
#include "bench/exercise.h"

namespace gpuwire::detail {

/// What `run --record` takes from a config as it will run. Throws Error if there is nothing.
Exercise::Recorded choose_recorded(const RunOptions& options, const Config& running);

/// Closes the recording, and reports it with what the taps could not keep.
void conclude_recording(const RunOptions& options, Stream& stream, Recorder& recorder,
                        Exercise::Recorded recorded, Report& report);

}  // namespace gpuwire::detail
