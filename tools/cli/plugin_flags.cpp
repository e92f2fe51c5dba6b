#include "cli/flag_kinds.h"
#include "plugin/command.h"
#include "plugin/shared_status.h"

namespace gpuwire::detail {
namespace {

void add_time_flags(CLI::App& command, PluginOptions& options) {
  const auto add = [&](const char* flag, double& target, const char* help, double least) {
    command.add_option(flag, target, help)->check(between(least, 1e7))->capture_default_str();
  };
  add("--seconds", options.seconds, "How long it is timed", 0.01);
  add("--warmup-seconds", options.warmup_seconds, "How long it runs before that", 0);
  add("--interval", options.interval, "Seconds for each row", 0.01);
  add("--grace", options.grace, "Seconds that it may ignore the stop flag", 0.01);
  add("--setup-timeout", options.setup_timeout, "Seconds for any other call", 0.01);
}

}  // namespace

void add_bench_plugin(CLI::App& bench, std::span<char*> arguments, Invocation& invocation) {
  CLI::App& command = add_command(bench, "plugin", "Time a plug-in's workload", invocation);
  const auto options = std::make_shared<PluginOptions>();
  options->arguments.assign(arguments.begin(), arguments.end());
  command.add_option("PLUGIN", options->plugin, "A name, or a path with a slash");
  command.add_flag("--list", options->list, "Show the plug-ins and their workloads");
  command.add_option("--workload", options->workload, "Which to run")->capture_default_str();
  command.add_option("--config", options->config.path, "Its queues [software loopback]")
      ->type_name("YAML");
  add_set_flag(command, options->config.overrides);
  command.add_flag("--portable", options->portable, "Substitute software for absent hardware");
  add_count(command, "--gpu", options->gpu, "The GPU's index", 0, 1023);
  command.add_option("--blocks", options->blocks, "On the CPU, threads [4 a queue; on the CPU, 1]")
      ->check(between(1, SharedStatus::kMostBlocks));
  command.add_option("--threads", options->threads, "In a block [256; on the CPU, 1]")
      ->check(between(1, 65536));
  command.add_option("--param", options->params, "For the plug-in")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        const std::size_t equals = text.find('=');
        return equals == 0 || equals == std::string::npos ? "'" + text + "' is not KEY=VALUE" : "";
      });
  add_time_flags(command, *options);
  command.add_flag("--in-process", options->in_process, "Without supervision, for a debugger");
  add_output(command, "--csv", options->csv, "Write the table here");
  command.add_option("--supervised", options->supervised)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->group("");
  command.callback([options, &invocation] {
    if (!options->supervised.empty()) invocation.json.clear();
    invocation.inputs = {options->plugin, options->config.path};
    invocation.outputs = {options->csv};
    invocation.run = [options](Report& report) { bench_plugin(*options, report); };
  });
}

}  // namespace gpuwire::detail
