#pragma once

#include <map>
#include <string>

#include "run/run.h"

namespace gpuwire::detail {

/// The files of `run --output`: one for each stage.
class RunOutputs {
 public:
  /// Throws Error.
  RunOutputs(const RunOptions& options, const Config& running, Report& report);

  std::map<std::string, SampleFiles*> by_stage();
  void report_moves(Report& report);
  /// Commits the files, or if the report has failed keeps what they hold beside any old ones.
  void close(Report& report);

 private:
  std::map<std::string, StageOutput> outputs_;
};

}  // namespace gpuwire::detail
