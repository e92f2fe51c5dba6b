#include "cli/flags.h"

#include <memory>

#include "bench/commands.h"
#include "cli/flag_kinds.h"
#include "gpuwire/version.h"

namespace gpuwire::detail {
namespace {

constexpr double kLongestRun = 1e9;

void add_config_flags(CLI::App& command, ConfigOptions& options) {
  command.add_option("CONFIG", options.path, "A YAML config")->required();
  add_set_flag(command, options.overrides);
}

void add_run(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "run", "Run a config", invocation);
  const auto options = std::make_shared<RunOptions>();
  add_config_flags(command, options->config);
  command
      .add_option_function<double>(
          "--seconds", [options](const double& seconds) { options->seconds = seconds; },
          "Stop after this long; 0 is never [10, or a capture's end]")
      ->check(between(0, kLongestRun));
  command
      .add_option_function<std::string>(
          "--mode",
          [options](const std::string& mode) {
            if (mode != "both")
              options->stream.direction = mode == "rx" ? Direction::rx : Direction::tx;
          },
          "Which queues to run [both]")
      ->transform(one_of({"tx", "rx", "both"}));
  command.add_option("--pcap", options->stream.pcap, "Receive from this capture")
      ->type_name("FILE");
  command.add_option("--output", options->output, "Write the ordered samples, raw or .npy")
      ->type_name("FILE");
  command.add_option("--record", options->record, "Not supported by this version")
      ->type_name("FILE");
  command.add_flag("--portable", options->stream.portable,
                   "Substitute software for absent hardware");
  command.callback([options, &invocation] {
    invocation.inputs = {options->config.path, options->stream.pcap};
    invocation.outputs = {options->output};
    invocation.run = [options](Report& report) { run_command(*options, report); };
  });
}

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

template <class Options>
Options& add_bench_flags(CLI::App& command, void (*run)(const Options&, Report&),
                         Invocation& invocation) {
  const auto options = std::make_shared<Options>();
  command.add_option("--device", options->device, "What reorders [gpu if there is one]")
      ->transform(one_of({"cpu", "gpu"}));
  command.add_option("--gpu", options->gpu, "The GPU's index [0]")->check(between(0, 1023));
  add_table_flags(command, *options);
  command.callback([options, run, &invocation] {
    invocation.inputs = {};
    invocation.outputs = {options->csv, options->samples};
    invocation.run = [options, run](Report& report) { run(*options, report); };
  });
  return *options;
}

void add_bench_reorder(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "reorder", "Time reorder on packets in memory", invocation);
  ReorderBenchOptions& options = add_bench_flags(command, bench_reorder, invocation);
  command.add_option("--source", options.source, "Where the packets are [the device's own memory]")
      ->transform(one_of({"device", "pinned", "host"}));
  add_list(command, "--size", options.sizes, "Sample bytes in a packet")
      ->transform(size_suffixes());
  add_list(command, "--offset", options.offsets, "Where they start in the frame")
      ->transform(size_suffixes());
  add_list(command, "--convert", options.conversions, "copy, INPUT:OUTPUT or all");
  command.add_option("--total", options.total_bytes, "Sample bytes in a push [256M]")
      ->transform(size_suffixes());
  command.add_option("--batch", options.batch_bytes, "Sample bytes in a batch [as --total]")
      ->transform(size_suffixes());
  command.add_option("--loss", options.loss, "The share of packets left out [0]")
      ->check(between(0, 0.5));
  command.add_option("--duplicate", options.duplicate, "The share sent twice [0]")
      ->check(between(0, 0.5));
  command.add_option("--iters", options.iters, "Samples for each row [9]")->check(between(1, 1e6));
}

void add_bench_ingest(CLI::App& bench, Invocation& invocation) {
  CLI::App& command =
      add_command(bench, "ingest", "Find the highest loss-free UDP rate", invocation);
  IngestBenchOptions& options = add_bench_flags(command, bench_ingest, invocation);
  add_list(command, "--size", options.sizes, "Bytes in a datagram")->transform(size_suffixes());
  add_list(command, "--queues", options.queues, "Pairs of sender and receiver")
      ->transform(size_suffixes());
  add_list(command, "--path", options.paths, "With GSO and GRO, without, and a plain loop")
      ->transform(one_of({"gso", "no-gso", "plain"}));
  command.add_option("--seconds", options.seconds, "How long the rate must hold [2]")
      ->check(between(0.01, 86400));
  command.add_option("--trial-seconds", options.trial_seconds, "The length of a search step [0.5]")
      ->check(between(0.01, 3600));
  command.add_option("--steps", options.steps, "Search steps [4]")->check(between(0, 20));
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
  add_bench_reorder(bench, invocation);
  add_bench_ingest(bench, invocation);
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
