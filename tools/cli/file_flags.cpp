// The flags of the commands that only read files: `inspect`, `report` and `compare`.

#include "cli/flag_kinds.h"
#include "inspect/inspect.h"
#include "report/commands.h"

namespace gpuwire::detail {
namespace {

void add_inspect(CLI::App& app, Invocation& invocation) {
  CLI::App& command =
      add_command(app, "inspect", "Find a capture's flows, protocols and counters", invocation);
  const auto options = std::make_shared<InspectOptions>();
  command.add_option("CAPTURE", options->capture, "A capture; - is standard input")->required();
  add_output(command, "--emit-config", options->config, "Write a config that reorders it");
  add_output(command, "--plot", options->plot,
             "Draw its arrivals, gaps and samples as an HTML page");
  command.add_option("--flow", options->flow, "Only this flow of the list")->check(between(1, 1e9));
  command.callback([options, &invocation] {
    invocation.inputs = {options->capture};
    invocation.outputs = {options->config, options->plot};
    invocation.run = [options](Report& report) { inspect_command(*options, report); };
  });
}

void add_report(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "report", "Draw result files as one HTML page", invocation);
  const auto options = std::make_shared<PageOptions>();
  command.add_option("RESULT", options->results, "Files of --json, or folders of them")->required();
  add_output(command, "-o,--output", options->output, "The page [report.html]");
  command.callback([options, &invocation] {
    invocation.inputs = find_result_files(options->results);
    invocation.outputs = {options->output};
    invocation.ends_on_signal = true;
    invocation.run = [options](Report& report) { report_command(*options, report); };
  });
}

void add_compare(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "compare", "Judge a result against another", invocation);
  const auto options = std::make_shared<CompareOptions>();
  command.add_option("OLD", options->before, "A file of --json, or a folder of repeats")
      ->required();
  command.add_option("NEW", options->after, "Likewise")->required();
  const auto drop_sign = [](std::string text) {
    if (text.ends_with('%')) text.pop_back();
    return text;
  };
  command.add_option("--threshold", options->threshold, "The worsening that fails, in percent [5]")
      ->check(between(0, 1e6))
      ->transform(drop_sign);
  add_output(command, "--csv", options->csv, "Write the table here");
  command.callback([options, &invocation] {
    invocation.inputs = find_result_files({options->before, options->after});
    invocation.outputs = {options->csv};
    invocation.run = [options](Report& report) { compare_command(*options, report); };
  });
}

}  // namespace

void add_file_commands(CLI::App& app, Invocation& invocation) {
  add_inspect(app, invocation);
  add_report(app, invocation);
  add_compare(app, invocation);
}

}  // namespace gpuwire::detail
