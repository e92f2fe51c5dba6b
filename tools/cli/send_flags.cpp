// The flags of `send`.

#include "cli/flag_kinds.h"
#include "config/numbers.h"
#include "sending/send_command.h"

namespace gpuwire::detail {
namespace {

void add_impairment_flags(CLI::App& command, Impairment& impair) {
  command.add_option("--loss", impair.loss, "The chance that a packet is left out")
      ->check(between(0, 1));
  command.add_option("--duplicate", impair.duplicate, "The chance that it is sent twice")
      ->check(between(0, 1));
  add_count(command, "--shuffle", impair.shuffle, "Packets in a group that leaves in any order", 0,
            1 << 24);
  command.add_option("--seed", impair.seed, "For those three [0]");
}

/// Moves a file's name from among the addresses to `capture`.
void sort_out_destinations(SenderOptions& sender) {
  if (sender.to.size() != 1) return;
  const std::string path = path_of_output(sender.to[0]);
  if (!lower_case(path).ends_with(".pcap") && !path.starts_with("/dev/")) return;
  if (is_standard_output(path) && isatty(STDOUT_FILENO) != 0)
    throw Error(Layer::config, "standard output is a terminal, and packets are binary",
                "Redirect it.");
  sender.capture = path;
  sender.to.clear();
}

}  // namespace

void add_send(CLI::App& app, Invocation& invocation) {
  CLI::App& command = add_command(app, "send", "Send samples as a config's stream", invocation);
  const auto options = std::make_shared<SendCommandOptions>();
  SenderOptions& sender = options->sender;
  add_config_flags(command, options->config);
  command.add_option("SAMPLES", options->input, "A .npy, SigMF or raw file");
  command.add_option("--to", sender.to, "udp://HOST:PORT, or a .pcap file [the config's address]")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--stage", sender.stage, "The reorder stage, if there are several");
  command
      .add_option_function<double>(
          "--rate", [&sender](const double& rate) { sender.rate_gbps = rate; },
          "Gb/s; 0 is unpaced [the stream's own]")
      ->check(between(0, 1e6));
  command
      .add_option_function<std::string>(
          "--start",
          [&sender](const std::string& text) {
            const auto ns = text == "now" ? ns_since_1970() : parse_utc(text);
            if (!ns)
              throw CLI::ValidationError(
                  "--start", "'" + text + "' is not now, or a time such as 2027-01-31T12:00:00Z");
            sender.start = UtcTime(Duration(*ns));
          },
          "The time of the first sample [the file's own, or now]")
      ->type_name("TIME");
  command.add_option("--loop", options->laps, "Send it this often; without a number, until Ctrl-C")
      ->expected(0, 1)
      ->default_str("0");
  add_impairment_flags(command, sender.impair);
  add_output(command, "--sdp", options->sdp, "Write an SDP file for an RTP stream's receiver");
  command.add_flag("--portable", sender.portable, "Substitute software for absent hardware");
  command.callback([options, &invocation] {
    if (options->input.empty() && options->sdp.empty()) throw CLI::RequiredError("SAMPLES");
    sort_out_destinations(options->sender);
    invocation.inputs = {options->config.path, options->input};
    invocation.outputs = {options->sender.capture, options->sdp};
    invocation.run = [options](Report& report) { send_command(*options, report); };
  });
}

}  // namespace gpuwire::detail
