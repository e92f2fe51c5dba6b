#pragma once

#include <algorithm>
#include <span>

#include "report/cells.h"

namespace gpuwire::detail {

/// A result file, as it was read. Its text has no control characters but line feeds.
struct ResultFile {
  std::string name;  ///< Tells it from the others that were read with it.
  std::string command;
  std::optional<std::string> error;
  Record environment;
  Record settings;
  std::vector<std::string> substitutions;
  std::vector<std::string> warnings;
  std::vector<Record> rx;
  std::vector<Record> tx;
  std::vector<Record> reorder;
  std::vector<Record> results;
  Record extras;
};

/// Throws an Error of layer input if it is damaged, or version if it is too new.
ResultFile parse_result(std::string_view text, const std::string& path);
/// Likewise for files, and folders of them. It returns at least one.
std::vector<ResultFile> load_results(const std::vector<std::string>& paths);

}  // namespace gpuwire::detail
