#pragma once

#include "measure/report.h"

namespace gpuwire::detail {

/// The paths, with each folder replaced by its .json files.
std::vector<std::string> find_result_files(const std::vector<std::string>& paths);

struct PageOptions {
  std::vector<std::string> results;
  std::string output = "report.html";
};

void report_command(const PageOptions& options, Report& report);

struct CompareOptions {
  std::string before;
  std::string after;
  double threshold = 5;  ///< In percent.
  std::string csv;
};

void compare_command(const CompareOptions& options, Report& report);

}  // namespace gpuwire::detail
