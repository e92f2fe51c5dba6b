#include "cli/flags.h"

#include <memory>

#include "cli/compat/compat.h"
#include "doctor/nixl_wheels.h"
#include "gpuwire/version.h"

namespace gpuwire::detail {
namespace {

void add_check(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "check", "Validate a config", invocation);
  const auto options = std::make_shared<ConfigOptions>();
  add_config_flags(command, *options);
  command.callback([options, &invocation] {
    invocation.inputs = {options->path};
    invocation.ends_on_signal = true;
    invocation.run = [options](Report& report) { check_command(*options, report); };
  });
}

void add_doctor(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "doctor", "Check this machine's set-up", invocation);
  const auto options = std::make_shared<DoctorOptions>();
  command.add_option("--topology", options->topology, "Use this hwloc XML instead")
      ->type_name("FILE");
  command.add_option("--root", options->root, "Read this copy of /sys and /proc")
      ->type_name("FOLDER");
  command.callback([options, &invocation] {
    invocation.inputs = {options->topology};
    invocation.run = [options](Report& report) { doctor_command(*options, report); };
  });
}

void add_nixl(CLI::App& app, Invocation& invocation) {
  CLI::App& nixl =
      *app.add_subcommand("nixl", "Manage the back end for NIXL")->require_subcommand(1);
  for (const bool enables : {true, false}) {
    CLI::App& command =
        add_command(nixl, enables ? "enable" : "disable",
                    enables ? "Let NIXL find the back end GPUWIRE" : "Undo that", invocation);
    const auto options = std::make_shared<NixlOptions>(NixlOptions{enables, {}});
    command.add_option("folders", options->folders, "Where NIXL is installed [beside gpuwire]")
        ->type_name("FOLDER");
    command.callback([options, &invocation] {
      invocation.run = [options](Report& report) { nixl_command(*options, report); };
    });
  }
}

}  // namespace

void parse_flags(std::span<char*> arguments, Invocation& invocation) {
  using namespace std::string_view_literals;
  CLI::App app("Moves data between the network and GPU memory, and measures it.", "gpuwire");
  app.set_version_flag("--version", "gpuwire " + std::string(version()));
  app.require_subcommand(1);
  add_run(app, invocation);
  add_read(app, invocation);
  add_send(app, invocation);
  add_check(app, invocation);
  add_doctor(app, invocation);
  add_nixl(app, invocation);
  add_file_commands(app, invocation);
  CLI::App& bench = *app.add_subcommand("bench", "Run a benchmark")->require_subcommand(1);
  add_stream_benches(bench, invocation);
  add_bench_xfer(bench, arguments, invocation);
  add_bench_kv(bench, arguments, invocation);
  add_bench_writes(bench, invocation);
  add_bench_plugin(bench, arguments, invocation);
  add_compat(app, arguments, invocation);
  add_completion(app);
  if (arguments.size() < 3 || arguments[1] != "compat"sv || arguments[2] != "nixlbench"sv)
    return parse_with(app, arguments, invocation);

  const CLI::App& nixlbench = *app.get_subcommand("compat")->get_subcommand("nixlbench");
  std::vector<std::string> flags = expand_gflags(nixlbench, arguments.subspan(3));
  std::vector<char*> expanded(arguments.begin(), arguments.begin() + 3);
  for (std::string& flag : flags) expanded.push_back(flag.data());
  parse_with(app, expanded, invocation);
}

}  // namespace gpuwire::detail
