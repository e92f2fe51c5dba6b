#include "cli/compat/compat.h"

#include <fmt/core.h>

#include <cmath>

#include "base/diagnostics.h"
#include "measure/table.h"
#include "report/cells.h"

namespace gpuwire::detail {
namespace {

/// "-D,--duration" becomes "-D (--duration)".
std::string show_names(std::string_view names) {
  const std::size_t comma = names.find(',');
  if (comma == std::string_view::npos) return std::string(names);
  return fmt::format("{} ({})", names.substr(0, comma), names.substr(comma + 1));
}

void print_lines(Report& report, const std::string& text) {
  if (!text.empty()) report.print(text);
}

}  // namespace

double figure_in(const Record& row, std::string_view key) {
  return number_in(row, key).value_or(NAN);
}

double tail_in(const Record& row, std::string_view key, std::string_view largest) {
  const double value = figure_in(row, key);
  return std::isnan(value) ? figure_in(row, largest) : value;
}

std::string text_in(const Record& row, std::string_view key) {
  return format_cell(cell_in(row, key));
}

Error refusal(const std::string& flag, const std::string& reason) {
  return {Layer::config, flag + " would change what is measured, and gpuwire lacks it", reason};
}

CompatTool& CompatTool::add(CLI::App& compat, const char* name, const char* help,
                            const char* benchmark, Invocation& invocation) {
  CLI::App& command = add_command(compat, name, help, invocation);
  // As with getopt, argparse and gflags, a later flag replaces an earlier one.
  command.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  const auto tool = std::make_shared<CompatTool>(command, invocation, benchmark);
  command.preparse_callback([tool](std::size_t) {});  // Keeps it alive.
  return *tool;
}

CompatTool::CompatTool(CLI::App& subcommand, Invocation& parsed, std::string benchmark)
    : command(subcommand), invocation(parsed), benchmark_(std::move(benchmark)) {}

void CompatTool::for_each_flag(std::string_view flags,
                               const std::function<void(const std::string&)>& given) {
  for (const std::string_view flag : split(flags, ' ')) {
    const bool has_value = flag.ends_with('=');
    const std::string names(flag.substr(0, flag.size() - (has_value ? 1 : 0)));
    const std::string shown = show_names(names);
    CLI::Option* const option = has_value ? command.add_option_function<std::string>(
                                                names, [=](const std::string&) { given(shown); })
                                          : command.add_flag_callback(names, [=] { given(shown); });
    option->group("");
  }
}

void CompatTool::ignore(std::string_view flags) {
  for_each_flag(flags, [this](const std::string& flag) { ignored_.push_back(flag); });
}

void CompatTool::refuse(std::string_view flags, const std::string& reason) {
  for_each_flag(flags, [reason](const std::string& flag) { throw refusal(flag, reason); });
}

void CompatTool::allow_only(const char* flag, const std::string& value, const std::string& reason) {
  const auto check = [=](const std::string& given) {
    if (lower_case(given) != lower_case(value))
      throw refusal(show_names(flag) + " " + given, reason);
  };
  command.add_option_function<std::string>(flag, check, "Only " + value);
}

void CompatTool::run(std::function<void(Report&)> benchmark, bool prints) {
  invocation.command = benchmark_;
  if (!ignored_.empty()) notes.push_back("no effect here: " + join(ignored_));
  // A copy, since the command line's parser is gone by then.
  invocation.run = [tool = *this, name = command.get_name(), benchmark = std::move(benchmark),
                    prints](Report& report) {
    if (!prints) return benchmark(report);
    report.settings.insert(report.settings.end(),
                           {{"compat/tool", name}, {"compat/ignored_flags", tool.ignored_}});
    for (const std::string& note : tool.notes) report.info("note: " + note);
    for (const std::string& text : tool.substitutions) report.substitute(text);
    report.print_row = [&](const Record& row) {
      if (report.results.size() == 1) print_lines(report, tool.heading);
      if (tool.format_row) print_lines(report, tool.format_row(row));
    };
    Diagnostics failure;
    failure.guard([&] { benchmark(report); });
    report.print_row = nullptr;
    if (tool.format_end && !report.results.empty())
      print_lines(report, tool.format_end(report.results));
    if (failure.error()) throw Error(*failure.error());
  };
}

void add_compat(CLI::App& app, std::span<char*> arguments, Invocation& invocation) {
  CLI::App& compat = *app.add_subcommand("compat", "Run a benchmark by another tool's flags");
  compat.require_subcommand(1);
  add_nixlbench(compat, arguments, invocation);
  add_mori_tools(compat, arguments, invocation);
  add_perftest_tools(compat, invocation);
  add_gpunetio_tools(compat, invocation);
}

}  // namespace gpuwire::detail
