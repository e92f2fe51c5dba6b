#pragma once

#include "measure/report.h"
#include "record/sample_files.h"
#include "run/live_warnings.h"

namespace gpuwire::detail {

/// What `--output` and `--rotate` ask for.
struct OutputOptions {
  std::string path;
  Rotation rotation;
};

/// One stage's files of samples, under the command's rules for files that are in the way.
class StageOutput {
 public:
  /// `is_repeatable` says that the samples come from a capture file. Throws Error.
  StageOutput(const OutputOptions& options, const StreamFormat& expected, bool is_repeatable);

  /// For the thread that writes.
  SampleFiles& files() { return files_; }
  /// Warns of the files that have been moved aside since the last call.
  void report_moves(Report& report);
  /// Commits the last file, or if the report has failed keeps what it holds beside any old one.
  void close(Report& report);

 private:
  void make_room(const std::string& path);
  void note_complete(const std::string& path, std::uint64_t bytes);

  const OutputOptions options_;
  const bool is_repeatable_;
  LiveWarnings moves_;
  /// One for each file, or one for all that rotate.
  std::vector<std::string> lines_;
  std::string first_path_;
  std::uint64_t complete_files_ = 0;
  SampleFiles files_;
};

}  // namespace gpuwire::detail
