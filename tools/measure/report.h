#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "gpuwire/config.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

using Cell = std::variant<std::nullptr_t, bool, std::int64_t, std::uint64_t, double, std::string,
                          std::vector<std::string>, std::vector<double>>;
/// Keys in order. "a/b" is key b of an object a in the result file.
using Record = std::vector<std::pair<std::string, Cell>>;

template <class T>
Cell or_null(const std::optional<T>& value) {
  return value ? Cell(*value) : Cell(nullptr);
}

/// The version of the result file.
constexpr int kResultSchema = 1;

/// With U+FFFD for each byte that is not UTF-8.
std::string as_utf8(const std::string& text);

/// What a command has to say: for people as it goes, and in the result file at the end.
/// One thread uses it.
class Report {
 public:
  void set_log_level(LogLevel level) { level_ = level; }
  bool logs(LogLevel level) const { return level >= level_ && !silent_; }
  /// For a side whose peer speaks for both.
  void silence() { silent_ = true; }

  // These go to standard error. All but info() are recorded too, each text once.
  void info(const std::string& text) const;
  void warn(const std::string& text);
  /// Prints a warning whose numbers may still change, and leaves the recording of it to warn().
  void warn_for_now(const std::string& text);
  void substitute(const std::string& text);
  /// Only the first error counts.
  void fail(const Error& error);

  /// Writes a line of results to standard output.
  void print(const std::string& line);

  const std::optional<Error>& error() const { return error_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  const std::vector<std::string>& substitutions() const { return substitutions_; }
  std::string to_json() const;
  std::string environment_json() const;

  /// If set, it prints a benchmark's rows in place of the usual table, as each joins `results`.
  std::function<void(const Record&)> print_row;

  std::string command;
  int gpu = 0;                   ///< The one to describe.
  Record environment;            ///< What the command knows beyond the machine itself.
  std::string peer_environment;  ///< The peer's environment_json().
  Record settings;
  std::vector<Record> rx;
  std::vector<Record> tx;
  std::vector<Record> reorder;
  std::vector<Record> results;
  Record extras;  ///< Further keys of the result file.

 private:
  LogLevel level_ = LogLevel::info;
  bool silent_ = false;
  std::optional<Error> error_;
  std::vector<std::string> warnings_;
  std::vector<std::string> substitutions_;
  std::set<std::string> recorded_;  ///< The texts of those two lists.
  std::set<std::string> printed_;   ///< By warn_for_now(), lately.
};

}  // namespace gpuwire::detail
