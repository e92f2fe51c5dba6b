// `bench plugin`: times a plug-in by its statistics, from outside.

#include "plugin/command.h"

#include <fmt/core.h>

#include "base/text.h"
#include "measure/interrupt.h"
#include "measure/table.h"
#include "plugin/loader.h"
#include "plugin/supervisor.h"

namespace gpuwire::detail {
namespace {

struct Reading {
  TimePoint time;
  gpuwire_stats totals;
};

class PluginBench {
 public:
  PluginBench(const PluginOptions& options, const std::string& path, Report& report)
      : options_(options),
        report_(report),
        table_(report,
               {{"row", "Row", 0, 8},
                {"end_s", "End(s)", 2, 7},
                {"jobs_processed", "Jobs", 0, 13},
                {"bytes_processed", "Bytes", 0, 15},
                {"mjobs_per_s", "Mjobs/s", 3, 9},
                {"rate_gbit_per_s", "Gb/s", 3, 9},
                {"sound", "Sound"}},
               options.csv),
        supervisor_(options, path) {}

  void run() {
    while (supervisor_.watch(due_)) {
      if (interrupted()) supervisor_.end_run();
      take_readings();
    }
    const SharedStatus& shared_status = supervisor_.shared_status();
    if (!supervisor_.output().empty())
      report_.extras.emplace_back("plugin_output", supervisor_.output());
    const std::vector<std::string> lines = shared_status.posted_bytes != 0
                                               ? shared_status.collect(report_)
                                               : std::vector<std::string>{};
    if (supervisor_.fault()) report_.fail(*supervisor_.fault());
    if (interrupted()) report_.warn("interrupted; the run is shorter than asked");
    if (shared_status.started.load() == kAtOnce) return;

    add_total();
    for (const std::string& line : lines) report_.print(line);
    table_.finish();
  }

 private:
  Reading read() const { return {Clock::now(), supervisor_.shared_status().totals()}; }

  void take_readings() {
    const SharedStatus& shared_status = supervisor_.shared_status();
    if (shared_status.started.load() == kAtOnce || end_) return;
    if (!first_) due_ = shared_status.started.load() + from_seconds(options_.warmup_seconds);
    const Reading now = read();
    if (first_ && (shared_status.time_is_up || shared_status.work_ended.load() != kAtOnce)) {
      end_ = now;
      due_ = kNever;
    }
    if (now.time < due_) return;
    if (!first_) {
      first_ = now;
    } else {
      const std::uint64_t jobs = now.totals.jobs_processed - last_.totals.jobs_processed;
      const std::uint64_t bytes = now.totals.bytes_processed - last_.totals.bytes_processed;
      table_.add(row("interval", last_, now, {jobs, bytes}, true, {}));
    }
    last_ = now;
    const TimePoint finish = first_->time + from_seconds(options_.seconds);
    due_ = std::min(finish, first_->time + ++intervals_ * from_seconds(options_.interval));
    if (now.time < finish) return;
    supervisor_.end_run();
    end_ = now;
    due_ = kNever;
    is_whole_ = true;
  }

  Record row(const std::string& kind, const Reading& from, const Reading& to,
             const gpuwire_stats& counted, bool sound, std::optional<double> stop_us) const {
    const double seconds = to_seconds(to.time - from.time);
    const auto rate = [&](std::uint64_t gpuwire_stats::* count, double unit) {
      return seconds > 0
                 ? Cell(static_cast<double>(to.totals.*count - from.totals.*count) * unit / seconds)
                 : Cell();
    };
    return {{"row", kind},
            {"workload", options_.workload},
            {"end_s", to_seconds(to.time - first_.value_or(to).time)},
            {"seconds", seconds},
            {"jobs_processed", counted.jobs_processed},
            {"bytes_processed", counted.bytes_processed},
            {"mjobs_per_s", rate(&gpuwire_stats::jobs_processed, 1e-6)},
            {"rate_gbit_per_s", rate(&gpuwire_stats::bytes_processed, 8e-9)},
            {"stop_us", or_null(stop_us)},
            {"sound", sound}};
  }

  /// Its counts are of the whole run, and its rates of the timed part.
  void add_total() {
    const SharedStatus& shared_status = supervisor_.shared_status();
    const Reading final = read();
    const TimePoint raised = shared_status.stop_raised;
    const TimePoint ended = shared_status.work_ended;
    std::optional<double> stop_us;
    if (raised != kAtOnce && ended >= raised) stop_us = to_seconds(ended - raised) * 1e6;
    const bool left_early = !is_whole_ && !interrupted() && !report_.error();
    if (left_early) report_.warn("the plug-in ended before the stop flag was up");
    if (report_.error()) report_.warn("the run failed, so its counts are unsound");
    if (!report_.error() && final.totals.jobs_processed == 0)
      report_.warn("the plug-in counted no job");

    const Reading end = end_.value_or(final);
    table_.add(row("total", first_.value_or(end), end, final.totals,
                   !report_.error() && !left_early, stop_us));
    if (stop_us) report_.info(fmt::format("it ended {:.0f} µs after the stop flag", *stop_us));
  }

  const PluginOptions& options_;
  Report& report_;
  Table table_;
  PluginSupervisor supervisor_;
  TimePoint due_ = kNever;
  std::optional<Reading> first_;
  Reading last_{};
  std::optional<Reading> end_;
  std::int64_t intervals_ = 0;
  bool is_whole_ = false;
};

/// Each is loaded in a process of its own, so a broken one spoils only its own entry.
void list_plugins(const PluginOptions& options, Report& report) {
  const std::vector<std::string> paths =
      options.plugin.empty() ? installed_plugins() : std::vector{find_plugin(options.plugin)};
  for (const std::string& path : paths) {
    PluginSupervisor supervisor(options, path);
    while (supervisor.watch(kNever)) {
      if (interrupted()) supervisor.end_run();
    }
    Report entry;
    entry.silence();
    if (supervisor.fault()) entry.fail(*supervisor.fault());
    for (const std::string& line : supervisor.shared_status().collect(entry)) report.print(line);
    report.results.insert(report.results.end(), entry.results.begin(), entry.results.end());
    if (entry.error() && !options.plugin.empty()) throw Error(*entry.error());
    if (entry.error()) report.warn(entry.error()->what());
  }
  if (paths.empty()) report.warn("there is no plug-in in " + join(plugin_folders()));
}

}  // namespace

void bench_plugin(const PluginOptions& options, Report& report) {
  if (!options.supervised.empty()) return serve_supervisor(options);
  if (options.list) return list_plugins(options, report);
  if (options.plugin.empty())
    throw Error(Layer::config, "a plug-in's name or path is missing", "--list shows the names.");
  const std::string path = find_plugin(options.plugin);
  report.settings = {{"plugin", path},
                     {"workload", options.workload},
                     {"config", options.config.path.empty() ? Cell() : Cell(options.config.path)},
                     {"set", options.config.overrides},
                     {"param", options.params},
                     {"seconds", options.seconds},
                     {"warmup_seconds", options.warmup_seconds},
                     {"in_process", options.in_process}};
  report.info(fmt::format("running {} of {} for {:g} s", options.workload, path, options.seconds));
  PluginBench(options, path, report).run();
}

}  // namespace gpuwire::detail
