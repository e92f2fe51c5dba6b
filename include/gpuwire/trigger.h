#pragma once

#include <future>
#include <string>

#include "gpuwire/reader.h"
#include "gpuwire/recorder.h"

namespace gpuwire {

/// Saves a stretch of time from a stage's history to a file of samples, on a thread of its own,
/// while the stream goes on. `name` is Reorder::published_name(), and `stretch` has `start` and
/// `end`, or `last`. Any thread may call it. It throws Error if it cannot start.
///
/// The future gives what was written, or throws Error if any of the stretch's batches could not be.
/// Its destructor waits for that.
[[nodiscard]] GPUWIRE_API std::future<RecordCounters> trigger(const std::string& name,
                                                              const std::string& path,
                                                              const ReaderOptions& stretch);

}  // namespace gpuwire
