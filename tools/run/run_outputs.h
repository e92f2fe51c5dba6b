#pragma once

#include <map>
#include <string>

#include "run/run.h"
#include "run/sample_file.h"

namespace gpuwire::detail {

/// The files of `run --output`: one for each stage.
class RunOutputs {
 public:
  /// Throws Error. Existing files are left as they are until close().
  RunOutputs(const RunOptions& options, const Config& running, Report& report);

  std::map<std::string, SampleFiles*> by_stage();
  /// Commits the files, or if the report has failed keeps what they hold beside any old ones.
  void close(Report& report);

 private:
  void close(SampleFile& file, Report& report) const;

  const bool is_repeatable_;
  std::map<std::string, SampleFiles> files_;
};

}  // namespace gpuwire::detail
