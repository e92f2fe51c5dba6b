#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "measure/report.h"

namespace gpuwire::detail {

/// What the command line asks for.
struct Invocation {
  std::string command;
  std::string json;
  std::vector<std::string> inputs;   ///< Files that it reads.
  std::vector<std::string> outputs;  ///< Files that it writes, besides `json`.
  bool force = false;
  /// It has nothing to finish or to report, so a signal ends it at once.
  bool ends_on_signal = false;
  std::function<void(Report&)> run;  ///< Empty after --help or --version.
};

/// Throws an Error of layer config, having filled in what it could of `invocation`.
void parse_flags(std::span<char*> arguments, Invocation& invocation);

/// Runs what `parse` asks for, writes the result file, and returns the exit status.
int execute(const std::function<void(Invocation&)>& parse);

}  // namespace gpuwire::detail
