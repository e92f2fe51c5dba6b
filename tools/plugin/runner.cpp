#include "plugin/runner.h"

#include <fmt/core.h>

#include "base/text.h"
#include "base/thread.h"
#include "measure/preflight.h"
#include "measure/soundness.h"
#include "memory/gpu.h"
#include "plugin/loader.h"
#include "plugin/workload_stream.h"

namespace gpuwire::detail {
namespace {

using Step = SharedStatus::Step;

/// One series of a plug-in's calls.
class Series {
 public:
  Series(const PluginOptions& options, const gpuwire_plugin& table,
         const gpuwire_workload& workload, std::optional<int> gpu, SharedStatus& shared_status,
         Report& report)
      : options_(options), table_(table), shared_status_(shared_status), report_(report) {
    for (const std::string& param : options.params) {
      keys_.push_back(param.substr(0, param.find('=')));
      params_.push_back({keys_.back().c_str(), param.c_str() + keys_.back().size() + 1});
    }
    // Long enough that only a dead supervisor leaves a kernel to reach it.
    const double longest = options.warmup_seconds + options.seconds + 3 * options.grace + 10;
    settings_ = {.struct_size = sizeof settings_,
                 .gpu = gpu.value_or(-1),
                 .workload = workload.name,
                 .threads_per_block = options.threads != 0 ? options.threads
                                      : gpu                ? 256
                                                           : 1,
                 .stop = &shared_status.stop,
                 .longest_ns = static_cast<std::uint64_t>(from_seconds(longest).count()),
                 .stats = shared_status.stats.data(),
                 .params = params_.data(),
                 .param_count = static_cast<std::uint32_t>(params_.size()),
                 .message_size = static_cast<std::uint32_t>(message_.size()),
                 .message = message_.data()};
    if (workload.queues != 0)
      harness_.emplace(options, workload.queues, gpu, report).describe(settings_);
    const std::uint32_t queues = std::max(settings_.rx_count + settings_.tx_count, 1U);
    settings_.blocks = options.blocks != 0
                           ? options.blocks
                           : std::min(queues * (gpu ? 4 : 1), SharedStatus::kMostBlocks);

    shared_status.blocks = 0;
    std::fill_n(shared_status.stats.begin(), settings_.blocks, gpuwire_stats{});
    shared_status.blocks = settings_.blocks;
    shared_status.stop = 0;
    shared_status.stop_raised = shared_status.work_ended = kAtOnce;
  }

  /// Returns the lines of the stream's accounts.
  std::vector<std::string> run() {
    call(Step::init, [&] { return table_.init(&settings_, &state_); });
    Diagnostics failure;
    failure.guard([&] {
      query();
      call(Step::start, [&] { return table_.start(state_); });
      work();
    });
    raise_stop();
    failure.guard([&] { call(Step::shutdown, [&] { return table_.shutdown(state_); }); });
    shared_status_.enter(Step::tear_down);
    if (failure.error()) report_.fail(*failure.error());
    if (!harness_ || shared_status_.started.load() == kAtOnce) return {};
    return harness_->finish(
        to_seconds(shared_status_.work_ended.load() - shared_status_.started.load()), report_);
  }

 private:
  void call(Step step, const std::function<int()>& body) {
    shared_status_.enter(step);
    message_.fill('\0');
    const int code = body();
    if (code == 0) return;
    message_.back() = '\0';
    throw Error(
        Layer::runtime,
        fmt::format("{} of {} returned {}{}{}", SharedStatus::name_of(step),
                    shared_status_.in_smoke_test ? "the smoke test, nop," : settings_.workload,
                    code, message_[0] != '\0' ? ": " : "", message_.data()),
        "The code is the plug-in's own. --in-process lets a debugger follow it.");
  }

  void query() {
    gpuwire_device_info info{.struct_size = sizeof info};
    call(Step::device_query, [&] { return table_.device_query(state_, &info); });
    const std::string device(info.name, strnlen(info.name, sizeof info.name));
    const auto require = [&](const char* flag, std::uint32_t asked, std::uint32_t most) {
      if (most == 0 || asked <= most) return;
      throw Error(Layer::config,
                  fmt::format("{} is {}, which is too many for {}", flag, asked, device),
                  fmt::format("Give up to {}.", most));
    };
    require("--blocks", settings_.blocks, info.max_blocks);
    require("--threads", settings_.threads_per_block, info.max_threads_per_block);
    if (shared_status_.in_smoke_test) return;
    report_.settings.insert(report_.settings.end(),
                            {{"device", device},
                             {"blocks", std::uint64_t{settings_.blocks}},
                             {"threads", std::uint64_t{settings_.threads_per_block}}});
  }

  void raise_stop() {
    TimePoint not_yet = kAtOnce;
    shared_status_.stop_raised.compare_exchange_strong(not_yet, Clock::now());
    std::atomic_ref(shared_status_.stop).store(1);
  }

  /// This thread waits inside the plug-in, so that it learns of a failure at once. Another thread
  /// stops the plug-in.
  void work() {
    std::atomic<bool> ended{false};
    if (harness_) harness_->start();
    if (!shared_status_.in_smoke_test) shared_status_.started = Clock::now();
    const std::jthread stopper = start_thread("gw-stop", {}, [&] {
      const Duration grace = from_seconds(options_.grace);
      const TimePoint smoke_ends = deadline_after(grace);
      const auto goes_on = [&] {
        return !shared_status_.in_smoke_test ||
               (shared_status_.totals().jobs_processed == 0 && Clock::now() < smoke_ends);
      };
      while (!ended && !shared_status_.time_is_up && goes_on()) std::this_thread::sleep_for(1ms);
      const TimePoint deadline = deadline_after(grace);
      if (harness_) harness_->drain([&] { return ended || Clock::now() >= deadline; });
      raise_stop();
    });
    Diagnostics failure;
    failure.guard([&] { call(Step::synchronize, [&] { return table_.synchronize(state_); }); });
    shared_status_.work_ended = Clock::now();
    ended = true;
    if (failure.error()) throw Error(*failure.error());
  }

  const PluginOptions& options_;
  const gpuwire_plugin& table_;
  SharedStatus& shared_status_;
  Report& report_;
  std::deque<std::string> keys_;
  std::vector<gpuwire_param> params_;
  std::array<char, 1024> message_{};
  gpuwire_settings settings_{};
  std::optional<WorkloadStream> harness_;
  void* state_ = nullptr;
};

const gpuwire_workload& find_workload(const gpuwire_plugin& table, const std::string& name) {
  std::vector<std::string> names;
  for (const gpuwire_workload& workload : std::span(table.workloads, table.workload_count)) {
    if (workload.name == name) return workload;
    names.emplace_back(workload.name);
  }
  throw Error(Layer::config, fmt::format("the plug-in {} has no workload '{}'", table.name, name),
              suggest(name, names));
}

std::vector<std::string> describe(const gpuwire_plugin& table, const std::string& path,
                                  Report& report) {
  const std::string runs_on = table.runs_on == GPUWIRE_ON_GPU ? "gpu" : "cpu";
  std::vector<std::string> lines{fmt::format("{} (on the {}): {}", table.name, runs_on, path)};
  std::vector<std::string> names;
  for (const gpuwire_workload& workload : std::span(table.workloads, table.workload_count)) {
    names.emplace_back(workload.name);
    lines.push_back(fmt::format("  {:<12} {}", workload.name,
                                workload.description != nullptr ? workload.description : ""));
  }
  report.results.push_back({{"name", std::string(table.name)},
                            {"path", path},
                            {"runs_on", runs_on},
                            {"workloads", names}});
  return lines;
}

std::vector<std::string> run_workloads(const PluginOptions& options, const gpuwire_plugin& table,
                                       SharedStatus& shared_status, Report& report) {
  const gpuwire_workload& workload = find_workload(table, options.workload);
  if (workload.queues == 0 && !(options.config.path.empty() && options.config.overrides.empty()))
    report.warn(fmt::format("{} uses no queue, so the config is not read", workload.name));
  std::optional<int> gpu;
  if (table.runs_on == GPUWIRE_ON_GPU) {
    gpu = report.gpu = options.gpu;
    require_gpu(*gpu, fmt::format("the plug-in {}", table.name));
    check_gpu_is_idle(report, *gpu);
    cuda::set_device(*gpu);
  }
  const GpuResource pinning =
      gpu ? pin_memory(&shared_status, offsetof(SharedStatus, path)) : nullptr;
  preflight(report, gpu);

  shared_status.in_smoke_test = true;
  Series(options, table, find_workload(table, "nop"), gpu, shared_status, report).run();
  if (report.error() || shared_status.time_is_up) return {};
  if (shared_status.totals().jobs_processed == 0) {
    throw Error(Layer::runtime, "the smoke test, nop, counted no job",
                "Have it add to jobs_processed until the stop flag is up.");
  }
  shared_status.in_smoke_test = false;
  shared_status.enter(Step::set_up);
  Series series(options, table, workload, gpu, shared_status, report);
  if (!gpu) check_cores(report, shared_status.blocks + (workload.queues != 0 ? 2 : 0));
  return series.run();
}

}  // namespace

void run_plugin(const PluginOptions& options, SharedStatus& shared_status) {
  Report report;
  report.silence();
  std::vector<std::string> lines;
  try {
    const std::string path = shared_status.path.data();
    shared_status.enter(Step::load);
    const gpuwire_plugin table = load_plugin(path);
    shared_status.enter(Step::set_up);
    lines = options.list ? describe(table, path, report)
                         : run_workloads(options, table, shared_status, report);
  } catch (const std::exception& exception) {
    report.fail(as_error(exception));
  }
  shared_status.enter(Step::tear_down);
  shared_status.post(report, lines);
}

}  // namespace gpuwire::detail
