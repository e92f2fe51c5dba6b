// The flags of `run` and `read`.

#include "cli/flag_kinds.h"
#include "config/numbers.h"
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

/// A number with s, min or h is a time, and any other a size.
void add_rotation(const std::string& text, Rotation& rotation) {
  for (const auto& [unit, seconds] :
       {std::pair("ms", 1e-3), {"s", 1.0}, {"min", 60.0}, {"h", 3600.0}}) {
    const auto count =
        text.ends_with(unit) ? parse_real(text.substr(0, text.rfind(unit))) : std::nullopt;
    if (!count || !(*count * seconds >= 1e-6 && *count * seconds <= kLongestRun)) continue;
    rotation.time = from_seconds(*count * seconds);
    return;
  }
  // A small m may be meant as minutes or as megabytes.
  rotation.bytes = text.ends_with('m') ? 0 : parse_size(text).value_or(0);
  if (rotation.bytes == 0)
    throw CLI::ValidationError(
        "--rotate",
        "'" + text + "' is not a size such as 100M, or a time such as 60s, 10min or 1h");
}

CLI::Option* add_output_flags(CLI::App& command, OutputOptions& options) {
  auto* output = add_output(command, "--output", options.path,
                            "Write the ordered samples: .npy, .h5, .sigmf-data or raw");
  command
      .add_option_function<std::string>(
          "--rotate", [&options](const std::string& text) { add_rotation(text, options.rotation); },
          "Start a new numbered file after this size or time")
      ->type_name("SIZE|TIME")
      ->needs(output);
  return output;
}

void refuse_terminal(const std::string& path) {
  if (!is_standard_output(path) || isatty(STDOUT_FILENO) == 0) return;
  throw Error(Layer::config, "standard output is a terminal, and the data is binary",
              "Redirect it to a file or a program.");
}

CLI::Option* add_time(CLI::App& command, const char* flag,
                      std::optional<std::chrono::sys_time<Duration>>& time, const char* help) {
  return command
      .add_option_function<std::string>(
          flag,
          [flag, &time](const std::string& text) {
            const auto ns = parse_utc(text);
            if (!ns)
              throw CLI::ValidationError(
                  flag, "'" + text + "' is not a time such as 2027-01-31T12:00:00Z");
            time.emplace(Duration(*ns));
          },
          help)
      ->type_name("TIME");
}

void add_file_flags(CLI::App& command, RunOptions& options) {
  auto* pcap = command.add_option("--pcap", options.stream.pcap, "Receive from this capture")
                   ->type_name("FILE");
  add_output_flags(command, options.output);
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
  command
      .add_option("--publish", options->publish, "Share the batches with readers under this name")
      ->type_name("NAME");
  command.add_option("--metrics", options->metrics, "Serve the counters to Prometheus here")
      ->check(address_and_port());
  command.add_flag("--portable", options->stream.portable,
                   "Substitute software for absent hardware");
  command.callback([options, &invocation] {
    refuse_terminal(options->output.path);
    refuse_terminal(options->record);
    invocation.inputs = {options->config.path, options->stream.pcap, options->replay.path};
    invocation.outputs = {options->output.path, options->record};
    invocation.run = [options](Report& report) { run_command(*options, report); };
  });
}

void add_read(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "read", "Take a published stage's batches", invocation);
  const auto options = std::make_shared<ReadOptions>();
  ReaderOptions& reader = options->reader;
  command.add_option("NAME", options->name, "As given to --publish")->required();
  auto* output = add_output_flags(command, options->output);
  command.add_flag("--monitor", reader.monitor, "Skip batches rather than hold the stream up")
      ->excludes(output);
  add_time(command, "--from", reader.start, "Start in the stage's history, at this time");
  add_time(command, "--to", reader.end, "End at this time");
  command
      .add_option_function<double>(
          "--last", [&reader](const double& seconds) { reader.last = from_seconds(seconds); },
          "Take this many seconds of the history, and end")
      ->check(between(1e-6, kLongestRun));
  command
      .add_option_function<double>(
          "--wait",
          [&reader](const double& seconds) { reader.wait_for_publisher = from_seconds(seconds); },
          "Seconds to wait for the name to appear [0]")
      ->check(between(0, kLongestRun));
  command.add_option("--seconds", options->seconds, "Stop after this long [never]")
      ->check(between(0, kLongestRun));
  command.callback([options, &invocation] {
    refuse_terminal(options->output.path);
    invocation.inputs = {};
    invocation.outputs = {options->output.path};
    invocation.run = [options](Report& report) { read_command(*options, report); };
  });
}

}  // namespace gpuwire::detail
