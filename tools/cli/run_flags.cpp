// The flags of `run`.

#include "cli/flag_kinds.h"
#include "run/run.h"

namespace gpuwire::detail {
namespace {

constexpr double kLongestRun = 1e9;

CLI::Validator address_and_port() {
  return {[](const std::string& text) -> std::string {
            const auto endpoint = parse_endpoint("tcp://" + text);
            if (endpoint && endpoint->port && is_host(endpoint->host)) return {};
            return "'" + text + "' is not an address with a port, such as 127.0.0.1:9464";
          },
          "ADDRESS:PORT"};
}

void add_file_flags(CLI::App& command, RunOptions& options) {
  auto* pcap = command.add_option("--pcap", options.stream.pcap, "Receive from this capture")
                   ->type_name("FILE");
  add_output(command, "--output", options.output, "Write the ordered samples, raw or .npy");
  auto* record = add_output(command, "--record", options.record, "Write what is received");
  add_choice(command, "--record-format", options.recorder.format, {"pcap", "raw"},
             "Packets, or batches as they come [pcap]")
      ->needs(record);
  add_method_flag(command, "--record-method", options.recorder.method)->needs(record);
  auto* replay = command.add_option("--replay", options.replay.path, "Send this capture")
                     ->type_name("FILE")
                     ->excludes(pcap);
  auto* speed =
      command
          .add_option("--replay-speed", options.replay.speed, "Times the capture's own pace [1]")
          ->check(between(1e-6, 1e9))
          ->needs(replay);
  command
      .add_option_function<double>(
          "--replay-mbps", [&options](const double& rate) { options.replay.mbps = rate; },
          "At this rate instead; 0 is no limit")
      ->check(between(0, 1e9))
      ->needs(replay)
      ->excludes(speed);
}

}  // namespace

void add_run(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "run", "Run a config", invocation);
  const auto options = std::make_shared<RunOptions>();
  add_config_flags(command, options->config);
  command
      .add_option_function<double>(
          "--seconds", [options](const double& seconds) { options->seconds = seconds; },
          "Stop after this long; 0 is never [never, or 10 if it generates traffic]")
      ->check(between(0, kLongestRun));
  command
      .add_option("--mode", options->mode, "Which queues, or which end of a socket, to run [both]")
      ->transform(one_of({"tx", "rx", "both", "server", "client"}));
  add_file_flags(command, *options);
  command.add_option("--metrics", options->metrics, "Serve the counters to Prometheus here")
      ->check(address_and_port());
  command.add_flag("--portable", options->stream.portable,
                   "Substitute software for absent hardware");
  command.callback([options, &invocation] {
    const bool prints = is_standard_output(options->output) || is_standard_output(options->record);
    if (prints && isatty(STDOUT_FILENO) != 0) {
      throw Error(Layer::config, "standard output is a terminal, and the data is binary",
                  "Redirect it to a file or a program.");
    }
    invocation.inputs = {options->config.path, options->stream.pcap, options->replay.path};
    invocation.outputs = {options->output, options->record};
    invocation.run = [options](Report& report) { run_command(*options, report); };
  });
}

}  // namespace gpuwire::detail
