#include "cli/flags.h"

#include <memory>

#include "bench/commands.h"
#include "cli/flag_kinds.h"
#include "gpuwire/version.h"

namespace gpuwire::detail {
namespace {

void add_check(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "check", "Validate a config", invocation);
  const auto options = std::make_shared<ConfigOptions>();
  add_config_flags(command, *options);
  command.callback([options, &invocation] {
    invocation.inputs = {options->path};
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

/// Finds the command and --json by hand, so that a wrong command line still gets its result file.
void skim(std::span<char*> arguments, Invocation& invocation) {
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view word = arguments[i];
    if (word == "--json" && i + 1 < arguments.size() && arguments[i + 1][0] != '-') {
      invocation.json = arguments[++i];
    } else if (word.starts_with("--json=")) {
      invocation.json = word.substr(word.find('=') + 1);
    } else if (i == 1 || (i == 2 && invocation.command == "bench")) {
      invocation.command += (i == 1 ? "" : " ") + std::string(word);
    } else {
      invocation.inputs.emplace_back(word);
    }
  }
}

/// Throws unless one of `parent`'s commands was given.
void require_command(const CLI::App& parent, std::span<char*> arguments) {
  if (!parent.get_subcommands().empty()) return;
  std::vector<std::string> known;
  for (const CLI::App* child : parent.get_subcommands([](const CLI::App*) { return true; })) {
    known.push_back(child->get_name());
  }
  const std::size_t at = parent.get_parent() == nullptr ? 1 : 2;
  const std::string word = at < arguments.size() && arguments[at][0] != '-' ? arguments[at] : "";
  throw Error(Layer::config,
              word.empty() ? "a command is missing" : "'" + word + "' is not a command",
              suggest(word, known));
}

std::string advise(const CLI::App& app, std::span<char*> arguments) {
  const CLI::App* command = &app;
  std::string name = "gpuwire";
  while (!command->get_subcommands().empty()) {
    command = command->get_subcommands().front();
    name += " " + command->get_name();
  }
  std::vector<std::string> known;
  for (const CLI::Option* option : command->get_options()) {
    for (const std::string& flag : option->get_lnames()) known.push_back("--" + flag);
  }
  for (const std::string_view argument : arguments.subspan(1)) {
    const std::string_view word = argument.substr(0, argument.find('='));
    const auto meant = nearest(word, known);
    if (meant && meant != word && word.starts_with("--")) {
      return "Did you mean '" + *meant + "'?";
    }
  }
  return "See " + name + " --help.";
}

}  // namespace

void parse_flags(std::span<char*> arguments, Invocation& invocation) {
  skim(arguments, invocation);
  CLI::App app("Moves data between the network and GPU memory, and measures it.", "gpuwire");
  app.set_version_flag("--version", "gpuwire " + std::string(version()));
  app.require_subcommand(1);
  add_run(app, invocation);
  add_check(app, invocation);
  add_doctor(app, invocation);
  CLI::App& bench = *app.add_subcommand("bench", "Run a benchmark")->require_subcommand(1);
  add_stream_benches(bench, invocation);
  add_bench_xfer(bench, arguments, invocation);
  add_bench_writes(bench, invocation);
  add_bench_plugin(bench, arguments, invocation);
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::Success& done) {
    app.exit(done);
  } catch (const CLI::ParseError& error) {
    require_command(app.got_subcommand(&bench) ? bench : app, arguments);
    throw Error(Layer::config, error.what(), advise(app, arguments));
  }
}

}  // namespace gpuwire::detail
