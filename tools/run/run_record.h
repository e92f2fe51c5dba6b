#pragma once

#include "run/run.h"
#include "run/stream_driver.h"

namespace gpuwire::detail {

/// What `run --record` takes from a config as it will run. Throws Error if there is nothing.
StreamDriver::Recorded choose_recorded(const RunOptions& options, const Config& running);

/// The file of `run --record`. An existing file stays in place until there is a record to keep. A
/// live run then moves it aside, and a run from a capture replaces it.
class Recording {
 public:
  /// Throws Error.
  explicit Recording(const RunOptions& options);

  Recorder& recorder() { return *recorder_; }
  /// Call often while the run goes on.
  void replace_old_file_if_started(Report& report);
  /// Closes the recording, and reports it with what the taps could not keep.
  void conclude(Stream& stream, StreamDriver::Recorded recorded, Report& report);

 private:
  const RunOptions& options_;
  std::optional<OutputFile> replacement_;  ///< Set while the old file is still in place.
  std::optional<Recorder> recorder_;
};

}  // namespace gpuwire::detail
