#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "bench/accounts.h"
#include "bench/commands.h"
#include "bench/exercise.h"
#include "bench/interrupt.h"
#include "bench/run_outputs.h"
#include "config/derived.h"
#include "config/load.h"
#include "config/problems.h"
#include "stream/plan.h"

namespace gpuwire::detail {
namespace {

constexpr double kDefaultSeconds = 10;
constexpr Duration kLiveLineInterval = 500ms;

bool sends(const RunOptions& options) {
  return options.stream.pcap.empty() && options.stream.direction != Direction::rx;
}

/// What the stream does not know of: the sections and flags that drive it.
void check_workload(const RunOptions& options, const Document& document, Report& report) {
  const Workload& workload = document.workload;
  Notes notes;
  for (const BenchRx& section : workload.rx) check_core(section.cpu_core, notes);
  if (!workload.messages.empty() && options.stream.pcap.empty()) {
    throw unsupported(document.config, workload.messages[0].path, workload.messages[0].path);
  }
  for (const BenchTx& section : sends(options) ? workload.tx : std::vector<BenchTx>{}) {
    check_core(section.cpu_core, notes);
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
  for (const std::string& warning : notes.warnings()) report.warn(warning);
}

void announce(Stream& stream, double limit, Report& report) {
  for (const std::string& substitution : stream.substitutions()) report.substitute(substitution);
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    const std::string_view engine = stream.engine(interface.name);
    if (engine == "none") continue;
    const bool listens = engine == "udp" && !interface.rx.queues.empty();
    report.info(
        fmt::format("interface '{}': {} engine{}", interface.name, engine,
                    listens ? ", listening on " + interface.socket_config->local_addr : ""));
  }
  for (const MemoryRegionConfig& region : stream.config().memory_regions) {
    if (needs_gpu(region.kind)) report.gpu = region.affinity;
  }
  report.info(limit == 0 ? "running until the input ends or Ctrl-C"
                         : fmt::format("running for {} s", limit));
}

/// Waits for the end of the run, with a live line on a terminal.
void watch(Stream& stream, Exercise& exercise, TimePoint end, const Report& report) {
  const bool live = isatty(STDERR_FILENO) != 0 && report.logs(LogLevel::info);
  Totals shown;
  TimePoint shown_at = Clock::now();
  while (!exercise.wait_until(std::min(end, deadline_after(20ms))) && !interrupted()) {
    const TimePoint now = Clock::now();
    if (now >= end) break;
    if (!live || now - shown_at < kLiveLineInterval) continue;
    const Totals totals = add_up(stream);
    std::fprintf(stderr, "\r%s\033[K",
                 describe_rates(shown, totals, to_seconds(now - shown_at)).c_str());
    shown = totals;
    shown_at = now;
  }
  if (live) std::fputs("\r\033[K", stderr);
}

void report_exercise(const Exercise& exercise, Report& report) {
  for (const Generator& generator : exercise.generators()) {
    const BenchTx& section = generator.traffic().section();
    const Schedule& schedule = generator.schedule();
    for (Record& record : report.tx) {
      if (record[0].second != Cell(section.interface_name) ||
          record[1].second != Cell(std::int64_t{*section.queue_id})) {
        continue;
      }
      record.emplace_back("impair/lost", schedule.left_out());
      record.emplace_back("impair/duplicated", schedule.doubled());
    }
    if (section.impair.loss == 0 && section.impair.duplicate == 0) continue;
    report.print(fmt::format("Impaired: interface={} queue={} lost={} duplicated={}",
                             section.interface_name, *section.queue_id, schedule.left_out(),
                             schedule.doubled()));
  }
  for (Record& record : report.reorder) {
    const std::string name = std::get<std::string>(record[0].second);
    const Verifier* verifier = exercise.verifier(name);
    record.emplace_back("verified_batches",
                        verifier != nullptr ? Cell(verifier->verified()) : Cell(nullptr));
    if (verifier != nullptr && verifier->verified() != 0 && !exercise.error()) {
      report.print(fmt::format("Data verified: name={} batches={}", name, verifier->verified()));
    } else if (verifier == nullptr && !exercise.generators().empty()) {
      report.warn(fmt::format(
          "reorder '{}' was not verified: that takes one bench_tx that matches its flow, "
          "with the counter where the stage reads it",
          name));
    }
  }
}

}  // namespace

void run_command(const RunOptions& options, Report& report) {
  const bool from_capture = !options.stream.pcap.empty();
  const double limit = options.seconds.value_or(from_capture ? 0 : kDefaultSeconds);
  const auto path_or_null = [](const std::string& path) {
    return path.empty() ? Cell() : Cell(path);
  };
  report.settings = {{"config", options.config.path},
                     {"set", options.config.overrides},
                     {"seconds", limit},
                     {"mode", std::string(std::array{
                                  "both", "rx", "tx"}[static_cast<int>(options.stream.direction)])},
                     {"portable", options.stream.portable},
                     {"pcap", path_or_null(options.stream.pcap)},
                     {"output", path_or_null(options.output)}};

  const Document document = load_document(options.config.path, options.config.overrides);
  report.set_log_level(document.config.debug ? LogLevel::debug : document.config.log_level);
  if (!options.record.empty()) {
    throw Error(Layer::build, "--record is not supported by this version",
                "--output writes the reordered samples.");
  }
  // The plan's errors name the deeper cause, so they come before the workload's.
  Notes planning;
  make_plan(document.config, options.stream, planning);
  check_workload(options, document, report);
  for (const std::string& warning : document.warnings) report.warn(warning);

  Stream stream(document.config, options.stream);
  RunOutputs outputs(options, stream.config(), report);
  for (const std::string& warning : stream.warnings()) report.warn(warning);
  announce(stream, limit, report);

  const TimePoint start = Clock::now();
  Exercise exercise(stream, document.config, document.workload, {.outputs = outputs.by_stage()});
  watch(stream, exercise, limit == 0 ? kNever : start + from_seconds(limit), report);
  exercise.finish();
  const double seconds = to_seconds(Clock::now() - start);

  for (const std::string& line : record_accounts(stream, seconds, report)) report.print(line);
  report_exercise(exercise, report);
  const Totals totals = add_up(stream);
  report.print("Summary: " + describe_rates({}, totals, seconds));
  for (const std::string& warning : stream.warnings()) report.warn(warning);
  if (totals.rx_queues != 0 && totals.rx_packets + totals.unmatched + totals.dropped == 0) {
    report.warn("no packets were received");
  }
  if (totals.tx_queues != 0 && exercise.generators().empty()) {
    report.warn("nothing was sent, since there is no bench_tx section");
  }
  if (const auto error = exercise.error()) report.fail(*error);
  outputs.close(report);
}

}  // namespace gpuwire::detail
