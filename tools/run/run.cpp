#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "config/derived.h"
#include "config/load.h"
#include "config/names.h"
#include "config/problems.h"
#include "measure/interrupt.h"
#include "record/output_file.h"
#include "run/accounts.h"
#include "run/live_warnings.h"
#include "run/metrics.h"
#include "run/run.h"
#include "run/run_outputs.h"
#include "run/run_record.h"
#include "run/socket_bench.h"
#include "run/stream_driver.h"
#include "run/timeline.h"
#include "stream/plan/plan.h"

namespace gpuwire::detail {
namespace {

/// For a run that makes traffic of its own.
constexpr double kDefaultSeconds = 10;
constexpr Duration kLiveLineInterval = 500ms;

/// A run that only listens to the network lasts until it is stopped.
double default_seconds(const Plan& plan, const Workload& workload) {
  bool listens = false;
  for (const InterfaceConfig& interface : plan.config.interfaces)
    listens |= !interface.rx.queues.empty() && plan.engine_of(interface) != EngineKind::loopback;
  const bool sends =
      !workload.tx.empty() || std::ranges::any_of(workload.messages, &BenchMessages::send);
  return listens && !sends ? 0 : kDefaultSeconds;
}

/// A run whose packets have all come to nothing has failed, however well it has counted them.
void require_placed_packets(Stream& stream, Report& report) {
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      const ReorderCounters seen = stream.reorder(stage.name).counters();
      std::uint64_t packets = seen.received;
      for (const QueueConfig* queue : queues_of(interface.rx, stage))
        packets += stream.rx(interface.name, queue->id).counters().dropped.at("oversize");
      if (packets == 0 || seen.placed != 0) continue;
      report.fail(
          Error(Layer::input,
                fmt::format("reorder '{}' placed none of its {} packets", stage.name, packets),
                "The warnings above say why. Compare the config with what `gpuwire inspect` "
                "finds in a capture of the stream."));
    }
  }
}

/// Keeps the sections that this run uses, and returns the options for the queues that they need.
StreamOptions select_work(const RunOptions& options, Document& document) {
  StreamOptions chosen = options.stream;
  Workload& workload = document.workload;
  if (!chosen.pcap.empty() || !options.replay.path.empty()) workload.messages.clear();
  if (!chosen.pcap.empty() || !options.replay.path.empty() || options.mode == "rx")
    workload.tx.clear();
  const bool serves = options.mode == "server" || options.mode == "rx";
  if (options.mode == "both") return chosen;
  if (workload.messages.empty() && (options.mode == "tx" || options.mode == "rx")) {
    chosen.direction = serves ? Direction::rx : Direction::tx;
    return chosen;
  }
  // Each end of a socket benchmark both sends and receives, so there rx and tx name the ends.
  for (const InterfaceConfig& interface : document.config.interfaces) {
    if (interface.socket_config && (interface.socket_config->mode == SocketMode::server) == serves)
      chosen.interfaces.push_back(interface.name);
  }
  if (chosen.interfaces.empty()) {
    throw Error(Layer::config,
                fmt::format("--mode {}: no interface is a socket {}", options.mode,
                            serves ? "server" : "client"),
                "Choose another mode.");
  }
  std::erase_if(workload.messages,
                [&](const BenchMessages& section) { return section.server != serves; });
  return chosen;
}

/// With several stages, each is published as NAME.STAGE.
void publish_stages(const std::string& name, Config& config) {
  std::vector<ReorderConfig*> stages;
  for (InterfaceConfig& interface : config.interfaces) {
    for (ReorderConfig& stage : interface.rx.reorder_configs) stages.push_back(&stage);
  }
  if (stages.empty())
    throw Error(Layer::config,
                "--publish shares a reorder stage's batches, and the config has no stage",
                "Add one under rx.reorder_configs.");
  for (ReorderConfig* stage : stages)
    stage->publish = stages.size() == 1 ? name : name + "." + stage->name;
}

/// What the stream does not know of: the sections and flags that drive it.
void check_workload(const RunOptions& options, const Document& document, Report& report) {
  const Workload& workload = document.workload;
  Diagnostics diagnostics;
  for (const BenchRx& section : workload.rx) check_core(section.cpu_core, diagnostics);
  for (const BenchMessages& section : workload.messages) check_core(section.cpu_core, diagnostics);
  for (const BenchTx& section : workload.tx) {
    check_core(section.cpu_core, diagnostics);
    for (const auto& [key, text] : {std::pair("eth_src_addr", section.eth_src_addr),
                                    std::pair("eth_dst_addr", section.eth_dst_addr),
                                    std::pair("ip_src_addr", section.ip_src_addr),
                                    std::pair("ip_dst_addr", section.ip_dst_addr)}) {
      if (!is_placeholder(text)) continue;
      const std::string path = child_path(section.path, key);
      if (!options.stream.portable) {
        throw unfilled(document.config, path, text, "Fill it in, or run with --portable.");
      }
      report.substitute(
          fmt::format("{}: the address inside the placeholder {}, or else zeros", path, text));
    }
  }
  for (const std::string& warning : diagnostics.warnings()) report.warn(warning);
}

void announce(Stream& stream, double limit, Report& report) {
  for (const std::string& substitution : stream.substitutions()) report.substitute(substitution);
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    const std::string_view engine = stream.engine(interface.name);
    if (engine == "none") continue;
    std::string line = fmt::format("interface '{}': {} engine", interface.name, engine);
    const bool connects = engine == "tcp" || engine == "roce";
    if (!interface.socket_config && engine != "loopback" && engine != "capture")
      line += " on " + interface.address;
    if (connects && interface.socket_config->mode == SocketMode::client) {
      line += ", calling " + interface.socket_config->remote_addr;
    } else if (connects || (engine == "udp" && !interface.rx.queues.empty())) {
      line += ", listening on " + interface.socket_config->local_addr;
    }
    if (interface.rx.hardware_timestamps)
      line += fmt::format(", timestamps by the {}", name_of(stream.time_source(interface.name)));
    report.info(line);
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      if (!stage.publish.empty())
        report.info(fmt::format("reorder '{}' is published as '{}'", stage.name, stage.publish));
    }
  }
  for (const MemoryRegionConfig& region : stream.config().memory_regions) {
    if (needs_gpu(region.kind)) report.gpu = region.affinity;
  }
  report.info(limit == 0 ? "running until the input ends or Ctrl-C"
                         : fmt::format("running for {} s", limit));
}

/// Waits for the end of the run, with a live line on a terminal.
Timeline watch(Stream& stream, StreamDriver& driver, TimePoint start, TimePoint end,
               std::optional<Recording>& recording, RunOutputs& outputs, LiveWarnings& warnings,
               Report& report) {
  Timeline timeline;
  const bool live = isatty(STDERR_FILENO) != 0 && report.logs(LogLevel::info);
  Totals shown;
  TimePoint shown_at = Clock::now();
  while (!driver.wait_until(std::min(end, deadline_after(20ms))) && !interrupted()) {
    const TimePoint now = Clock::now();
    if (now >= end) break;
    if (recording) recording->replace_old_file_if_started(report);
    outputs.report_moves(report);
    for (const std::string& warning : warnings.take()) {
      if (live) std::fputs("\r\033[K", stderr);
      report.warn_for_now(warning);
    }
    if (const double seconds = to_seconds(now - start); timeline.is_due(seconds))
      timeline.add(seconds, add_up(stream));
    if (!live || now - shown_at < kLiveLineInterval) continue;
    const Totals totals = add_up(stream);
    std::fprintf(stderr, "\r%s\033[K",
                 describe_rates(shown, totals, to_seconds(now - shown_at)).c_str());
    shown = totals;
    shown_at = now;
  }
  if (live) std::fputs("\r\033[K", stderr);
  return timeline;
}

void report_driver(const StreamDriver& driver, Report& report) {
  for (const Generator& generator : driver.generators()) {
    const BenchTx& section = generator.traffic().section();
    for (Record& record : report.tx) {
      if (record[0].second != Cell(section.interface_name) ||
          record[1].second != Cell(std::int64_t{*section.queue_id})) {
        continue;
      }
      record.emplace_back("impair/lost", generator.left_out());
      record.emplace_back("impair/duplicated", generator.doubled());
    }
    if (section.impair.loss == 0 && section.impair.duplicate == 0) continue;
    report.print(fmt::format("Impaired: interface={} queue={} lost={} duplicated={}",
                             section.interface_name, *section.queue_id, generator.left_out(),
                             generator.doubled()));
  }
  for (Record& record : report.reorder) {
    const std::string name = std::get<std::string>(record[0].second);
    const Verifier* verifier = driver.verifier(name);
    record.emplace_back("verified_batches",
                        verifier != nullptr ? Cell(verifier->verified()) : Cell(nullptr));
    if (verifier != nullptr && verifier->verified() != 0 && !driver.error()) {
      report.print(fmt::format("Data verified: name={} batches={}", name, verifier->verified()));
    } else if (verifier == nullptr && !driver.generators().empty()) {
      report.warn(fmt::format(
          "reorder '{}' was not verified: that takes one bench_tx that matches its flow, "
          "with the counter where the stage reads it",
          name));
    }
  }
}

}  // namespace

bool RunOptions::is_repeatable() const {
  std::error_code absent;
  return !stream.pcap.empty() &&
         std::filesystem::is_regular_file(path_of_input(stream.pcap), absent);
}

void run_command(const RunOptions& options, Report& report) {
  const bool replays = !options.replay.path.empty();
  const bool from_capture = !options.stream.pcap.empty() || replays;
  const auto path_or_null = [](const std::string& path) {
    return path.empty() ? Cell() : Cell(path);
  };
  report.settings = {{"config", options.config.path},
                     {"set", options.config.overrides},
                     {"seconds", or_null(options.seconds)},
                     {"mode", options.mode},
                     {"portable", options.stream.portable},
                     {"pcap", path_or_null(options.stream.pcap)},
                     {"output", path_or_null(options.output.path)},
                     {"publish", path_or_null(options.publish)},
                     {"record", path_or_null(options.record)},
                     {"replay", path_or_null(options.replay.path)},
                     {"replay_speed", options.replay.speed},
                     {"replay_mbps", or_null(options.replay.mbps)},
                     {"metrics", path_or_null(options.metrics)}};

  Document document = load_document(options.config.path, options.config.overrides);
  report.set_log_level(document.config.debug ? LogLevel::debug : document.config.log_level);
  if (!options.publish.empty()) publish_stages(options.publish, document.config);
  StreamOptions chosen = select_work(options, document);
  if (replays) prepare_replay(options.replay, document.config);
  // The plan's errors name the deeper cause, so they come before the workload's.
  Diagnostics planning;
  const Plan plan = make_plan(document.config, chosen, planning);
  const Config& running = plan.config;
  const double limit =
      options.seconds.value_or(from_capture ? 0 : default_seconds(plan, document.workload));
  find_by(report.settings, &Record::value_type::first, "seconds")->second = limit;
  if (std::none_of(running.interfaces.begin(), running.interfaces.end(), has_queues))
    throw no_queue_to_run(running);
  check_workload(options, document, report);
  const bool records = !options.record.empty();
  const auto recorded = records ? choose_recorded(options, running) : StreamDriver::Recorded::tap;
  chosen.tap = records && recorded == StreamDriver::Recorded::tap;
  for (const std::string& warning : document.warnings) report.warn(warning);

  if (limit != 0) give_up_stalled_pipes_from(deadline_after(from_seconds(limit)));
  LiveWarnings warnings;
  chosen.on_warning = warnings.handler();
  Stream stream(document.config, chosen);
  RunOutputs outputs(options, stream.config(), report);
  std::vector<std::unique_ptr<StreamTask>> tasks;
  if (replays) tasks.push_back(make_replay(options.replay, stream));
  for (const BenchMessages& section : document.workload.messages)
    tasks.push_back(make_socket_bench(section, stream));
  std::optional<Metrics> metrics;
  if (!options.metrics.empty())
    report.info("metrics are at " + metrics.emplace(options.metrics, stream).url());
  std::optional<Recording> recording;
  if (records) recording.emplace(options);
  StreamDriver::Options duties{.outputs = outputs.by_stage(),
                               .recorder = recording ? &recording->recorder() : nullptr,
                               .recorded = recorded};
  for (const auto& task : tasks) duties.tasks.push_back(task.get());
  for (const std::string& warning : warnings.take()) report.warn_for_now(warning);
  announce(stream, limit, report);

  const TimePoint start = Clock::now();
  const TimePoint end = limit == 0 ? kNever : start + from_seconds(limit);
  give_up_stalled_pipes_from(end);
  StreamDriver driver(stream, document.config, document.workload, duties);
  Timeline timeline = watch(stream, driver, start, end, recording, outputs, warnings, report);
  if (driver.error()) give_up_stalled_pipes_from(kAtOnce);
  driver.finish();
  const double seconds = to_seconds(Clock::now() - start);

  for (const std::string& line : record_accounts(stream, seconds, report)) report.print(line);
  report_driver(driver, report);
  for (const auto& task : tasks) task->conclude(seconds, report);
  if (const auto error = driver.error()) report.fail(*error);
  if (recording) recording->conclude(stream, recorded, report);
  const Totals totals = add_up(stream);
  timeline.add(seconds, totals);
  timeline.describe(report.extras);
  report.print("Summary: " + describe_rates({}, totals, seconds));
  for (const std::string& warning : stream.warnings()) report.warn(warning);
  if (totals.rx_queues != 0 && totals.rx_packets + totals.unmatched + totals.dropped == 0) {
    report.warn("no packets were received");
  }
  if (totals.tx_queues != 0 && driver.generators().empty() && tasks.empty()) {
    report.warn("nothing was sent, since there is no bench_tx section");
  }
  require_placed_packets(stream, report);
  outputs.close(report);
}

}  // namespace gpuwire::detail
