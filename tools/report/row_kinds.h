#pragma once

#include "report/result_file.h"

namespace gpuwire::detail {

/// What the rows of one benchmark mean.
struct RowKind {
  std::string command;
  std::string size;                   ///< The key of the bytes in a message, if any.
  std::vector<std::string> variants;  ///< With `size`, these tell its rows apart.
  std::string rate{};
  std::string rate_limit{};
  bool has_latency = false;
};

/// Null if the command is no benchmark that this version knows.
const RowKind* find_row_kind(const std::string& command);

/// "key=value" for each of the keys, joined.
std::string name_row(const Record& row, const std::vector<std::string>& keys);

/// False if the row says that it is unsound.
bool is_sound(const Record& row);

/// Of a receive queue: those dropped for any reason but that they were not meant for it.
double dropped_packets(const Record& queue);

}  // namespace gpuwire::detail
