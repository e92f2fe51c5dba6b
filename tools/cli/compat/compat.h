#pragma once

// `compat`: other tools' command lines and tables, over gpuwire's own benchmarks.

#include "cli/flag_kinds.h"

namespace gpuwire::detail {

/// One tool's flags and table. It lasts as long as the command.
class CompatTool {
 public:
  /// `benchmark` is what the result file calls the command.
  static CompatTool& add(CLI::App& compat, const char* name, const char* help,
                         const char* benchmark, Invocation& invocation);
  CompatTool(CLI::App& subcommand, Invocation& parsed, std::string benchmark);

  // Each takes flags with spaces between them. One that ends in '=' has a value.
  /// They mean nothing here, and get a note.
  void ignore(std::string_view flags);
  /// They would change what is measured. `reason` says what gpuwire does instead.
  void refuse(std::string_view flags, const std::string& reason);
  /// The same for any but one value of a flag.
  void allow_only(const char* flag, const std::string& value, const std::string& reason);

  /// Call once the flags are parsed. `prints` is false in a process that --local has started.
  void run(std::function<void(Report&)> benchmark, bool prints = true);

  CLI::App& command;
  Invocation& invocation;
  std::vector<std::string> notes;
  std::vector<std::string> substitutions;
  /// The lines before the first row, those for each row, and those after the last.
  std::string heading;
  std::function<std::string(const Record&)> format_row;
  std::function<std::string(const std::vector<Record>&)> format_end;

 private:
  void for_each_flag(std::string_view flags, const std::function<void(const std::string&)>& given);

  std::string benchmark_;
  std::vector<std::string> ignored_;
};

/// NaN if the row has no such number.
double figure_in(const Record& row, std::string_view key);
/// A high percentile, which for too few samples is the largest.
double tail_in(const Record& row, std::string_view key, std::string_view largest);
std::string text_in(const Record& row, std::string_view key);

Error refusal(const std::string& flag, const std::string& reason);

void add_nixlbench(CLI::App& compat, std::span<char*> arguments, Invocation& invocation);
/// Turns gflags' spellings, and --config_file, into flags that `command` parses.
std::vector<std::string> expand_gflags(const CLI::App& command, std::span<char*> flags);
void add_mori_tools(CLI::App& compat, std::span<char*> arguments, Invocation& invocation);
void add_perftest_tools(CLI::App& compat, Invocation& invocation);
void add_gpunetio_tools(CLI::App& compat, Invocation& invocation);

}  // namespace gpuwire::detail
