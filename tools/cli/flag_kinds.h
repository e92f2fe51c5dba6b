#pragma once

// What the commands' flags have in common.

#include <CLI/CLI.hpp>

#include <sstream>

#include "base/text.h"
#include "bench/common/options.h"
#include "bench/common/pair.h"
#include "cli/flags.h"
#include "gpuwire/transfer.h"
#include "net/address.h"
#include "record/output_file.h"
#include "run/run.h"

namespace gpuwire::detail {

struct PipelineBenchOptions;

/// Turns 4K and the like into a plain number.
inline CLI::Validator size_suffixes() {
  return {[](std::string& text) -> std::string {
            const auto size = parse_size(text);
            if (!size) return "'" + text + "' is not a size such as 4096, 4K or 1MiB";
            text = std::to_string(*size);
            return {};
          },
          "SIZE"};
}

/// Unlike CLI::Range, it refuses NaN.
inline CLI::Validator between(double least, double most) {
  return {[=](const std::string& text) -> std::string {
            const auto value = parse_real(text);
            if (value && *value >= least && *value <= most) return {};
            std::ostringstream message;
            message << "'" << text << "' is not a number from " << least << " to " << most;
            return message.str();
          },
          ""};
}

inline CLI::Validator one_of(const std::vector<std::string>& choices) {
  return {[=](std::string& text) -> std::string {
            text = lower_case(text);
            if (std::count(choices.begin(), choices.end(), text) != 0) return {};
            return "'" + text + "' is not one of " + join(choices);
          },
          join(choices, "|")};
}

template <class T>
CLI::Option* add_list(CLI::App& command, const char* flag, std::vector<T>& target,
                      const char* help) {
  return command.add_option(flag, target, help)->delimiter(',')->capture_default_str();
}

/// A flag whose words stand for the enumerators, in order.
template <class Enum>
CLI::Option* add_choice(CLI::App& command, const char* flag, Enum& target,
                        const std::vector<std::string>& names, const char* help) {
  const auto choose = [&target, names](const std::string& word) {
    target = static_cast<Enum>(std::find(names.begin(), names.end(), word) - names.begin());
  };
  return command.add_option_function<std::string>(flag, choose, help)->transform(one_of(names));
}

inline CLI::Option* add_method_flag(CLI::App& command, const char* flag, WriteMethod& method) {
  return add_choice(command, flag, method, {"auto", "cufile", "direct", "buffered"},
                    "How to write the file [auto]");
}

inline CLI::Option* add_output(CLI::App& command, const char* flag, std::string& path,
                               const char* help) {
  return command.add_option(flag, path, help)->type_name("FILE")->transform(path_of_output);
}

inline CLI::App& add_command(CLI::App& parent, const char* name, const char* help,
                             Invocation& invocation) {
  CLI::App& command = *parent.add_subcommand(name, help);
  add_output(command, "--json", invocation.json, "Write the result file here");
  command.add_flag("--force", invocation.force, "Replace whatever file is in an output's way");
  return command;
}

/// Accepts other tools' words for the same things.
inline CLI::Validator also(const std::map<std::string, std::string>& synonyms) {
  return {[=](std::string& text) {
            const auto found = synonyms.find(lower_case(text));
            if (found != synonyms.end()) text = found->second;
            return std::string();
          },
          ""};
}

template <class T>
CLI::Option* add_count(CLI::App& command, const char* flag, T& target, const char* help,
                       double least, double most) {
  return command.add_option(flag, target, help)
      ->transform(size_suffixes())
      ->check(between(least, most))
      ->capture_default_str();
}

inline const std::vector<std::string> kBackends{"auto", "shm", "cuda-ipc", "tcp", "ucx", "rdma"};

inline void add_backend_flag(CLI::App& command, std::string& backend) {
  command.add_option("--backend", backend, "The transport [auto]")
      ->transform(one_of(kBackends))
      ->transform(also({{"xgmi", "cuda-ipc"}}));
}

/// Returns them. Naming a device or a GID also chooses the rdma transport, if that was left open.
inline std::vector<CLI::Option*> add_rdma_flags(CLI::App& command, RdmaOptions& rdma) {
  const CLI::Validator is_number(
      [](const std::string& text) {
        return parse_unsigned(text) ? "" : "'" + text + "' is not a number";
      },
      "");
  return {
      command.add_option("-d,--ib-dev", rdma.device, "The RDMA device, or DEVICE:PORT [chosen]"),
      command.add_option("--gid-index", rdma.gid_index, "Its GID [chosen, RoCE v2 first]")
          ->check(is_number)
          ->check(between(0, 255)),
      add_count(command, "--tclass", rdma.traffic_class, "RDMA traffic class", 0, 255),
      add_count(command, "--sl", rdma.service_level, "RDMA service level", 0, 15),
      command.add_flag("--stage-gpu-memory", rdma.stage_gpu_memory, "Do without GPUDirect RDMA")};
}

inline void follow_rdma_flags(const RdmaOptions& rdma, std::string& backend) {
  if (backend == "auto" && (!rdma.device.empty() || rdma.gid_index)) backend = "rdma";
}

/// An address, or what could be a host's name.
inline CLI::Validator host() {
  return {[](const std::string& text) -> std::string {
            if (is_host(text)) return {};
            return "'" + text + "' is not an address such as 10.0.0.1 or fd00::1, or a host's name";
          },
          "ADDRESS"};
}

inline void add_timeout_flags(CLI::App& command, PairOptions& pair) {
  command
      .add_option("--connect-timeout", pair.connect_timeout, "Seconds to wait for the peer [60]")
      ->check(between(0.01, 86400));
  command.add_option("--peer-timeout", pair.peer_timeout, "Seconds of silence that end it [10]")
      ->check(between(0.01, 86400));
}

/// Where every rank has the same flags, all but rank 0 add ".rankN" to --json.
inline void rename_result_for_rank(Invocation& invocation, int rank) {
  std::string& path = invocation.json;
  if (rank == 0 || path.empty()) return;
  path = is_pipe_or_device(path) ? "" : path + ".rank" + std::to_string(rank);
}

inline void rename_result_for_rank(Invocation& invocation) {
  if (const auto launch = find_launch()) rename_result_for_rank(invocation, launch->rank);
}

inline void add_set_flag(CLI::App& command, std::vector<std::string>& overrides) {
  command.add_option("--set", overrides, "Override a value of the config")
      ->type_name("KEY.PATH=VALUE")
      ->allow_extra_args(false);
}

inline void add_config_flags(CLI::App& command, ConfigOptions& options) {
  command.add_option("CONFIG", options.path, "A YAML config")->required();
  add_set_flag(command, options.overrides);
}

/// --csv and --samples.
template <class Options>
void add_table_flags(CLI::App& command, Options& options) {
  add_output(command, "--csv", options.csv, "Write the table here");
  add_output(command, "--samples", options.samples, "Write the raw samples here");
}

/// --device, --gpu and the table's flags. The options last as long as the command.
template <class Options>
Options& add_bench_flags(CLI::App& command, void (*run)(const Options&, Report&),
                         Invocation& invocation) {
  const auto options = std::make_shared<Options>();
  command.add_option("--device", options->device, "Where the data goes [gpu if there is one]")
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

/// As parse_flags(), with the commands of `app`.
void parse_with(CLI::App& app, std::span<char*> arguments, Invocation& invocation);

struct XferOptions;

void add_completion(CLI::App& app);
void add_run(CLI::App& app, Invocation& invocation);
void add_read(CLI::App& app, Invocation& invocation);
void add_send(CLI::App& app, Invocation& invocation);
void add_file_commands(CLI::App& app, Invocation& invocation);
void add_stream_benches(CLI::App& bench, Invocation& invocation);
void add_bench_plugin(CLI::App& bench, std::span<char*> arguments, Invocation& invocation);
void add_bench_writes(CLI::App& bench, Invocation& invocation);
void add_compat(CLI::App& app, std::span<char*> arguments, Invocation& invocation);
void add_xfer_peer_flags(CLI::App& command, XferOptions& options);
/// All but --host. Call the result once they are parsed.
std::function<void()> add_xfer_flags(CLI::App& command, XferOptions& options,
                                     Invocation& invocation);
void add_bench_kv(CLI::App& bench, std::span<char*> arguments, Invocation& invocation);
PipelineBenchOptions& add_bench_pipeline(CLI::App& bench, Invocation& invocation);
XferOptions& add_bench_xfer(CLI::App& bench, std::span<char*> arguments, Invocation& invocation);

}  // namespace gpuwire::detail
