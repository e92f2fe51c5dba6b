// `bench ingest`: the highest rate of loopback UDP that reaches batches with no loss.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/thread.h"
#include "bench/ingest/ingest.h"
#include "bench/ingest/ingest_trial.h"
#include "bench/ingest/rate_search.h"
#include "config/derived.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/soundness.h"
#include "measure/sweep.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint64_t kLeastSize = 64;
constexpr std::uint64_t kMostQueues = 64;

class IngestBench {
 public:
  IngestBench(const IngestBenchOptions& options, Report& report)
      : options_(options),
        report_(report),
        sweep_(report,
               {{"datagram_bytes", "Datagram(B)"},
                {"tx_queues", "Tx", 0, 3},
                {"queues", "Rx", 0, 3},
                {"path", "Path", 0, 6},
                {"rate_gbit_per_s", "NoLoss(Gb/s)", 2},
                {"mpackets_per_s", "Mpps", 3, 6},
                {"plain_gbit_per_s", "Plain(Gb/s)", 2},
                {"ratio", "Ratio", 2},
                {"scaling", "Scaling", 2},
                {"seconds", "Held(s)", 1},
                {"limited_by", "LimitedBy"}},
               options) {
    for (const std::uint64_t size : options.sizes)
      require_range("--size", size, kLeastSize, kMaxDatagramSize);
    for (const std::uint64_t rx : options.queues) {
      require_range("--queues", rx, 1, kMostQueues);
      for (const std::uint64_t tx :
           options.tx_queues.empty() ? std::vector{rx} : options.tx_queues) {
        require_range("--tx-queues", tx, 1, kMostQueues);
        require_range("the least common multiple of --tx-queues and --queues", std::lcm(tx, rx), 1,
                      kMostQueues);
        matrix_.emplace_back(tx, rx);
      }
    }
    if (uses_gpu(options, report)) gpu_ = options.gpu;
    report.settings.insert(report.settings.end(), {{"seconds", options.seconds},
                                                   {"trial_seconds", options.trial_seconds},
                                                   {"steps", std::uint64_t{options.steps}}});
    report.environment = {{"transport", "udp"}};
  }

  void run() {
    preflight(report_, gpu_, "lo");
    if (gpu_) check_gpu_is_idle(report_, *gpu_);
    report_.warn(
        "loopback is a software device: these are figures of the CPU and kernel, not of a NIC");
    // The baseline goes first, so that the other rows can show it.
    std::vector<std::string> paths = options_.paths;
    std::stable_partition(paths.begin(), paths.end(), [](auto& path) { return path == "plain"; });
    sweep_.run(
        [&](std::uint64_t size, const auto& queues) {
          if (&queues == &matrix_.front()) single_rates_.clear();
          const auto& [tx, rx] = queues;
          const IngestTrial trial{static_cast<std::uint32_t>(size), tx, rx, gpu_};
          if (!trial.rx_core(0)) {
            report_.warn(fmt::format("{} need {} cores and there are {}, so threads share them",
                                     describe(trial), tx + rx + 2, allowed_cores().size()));
          }
          plain_rate_.reset();
          for (const std::string& path : paths) measure(trial, path);
        },
        options_.sizes, matrix_);
  }

 private:
  static std::string describe(const IngestTrial& trial) {
    return fmt::format("{} sending and {} receiving queues", trial.tx_queues, trial.queues);
  }

  Attempt attempt(const IngestTrial& trial, const std::string& path, Record sample) {
    if (interrupted()) return {0, true};
    Diagnostics diagnostics;
    last_ = path == "plain" ? ingest_plainly(trial)
                            : ingest_into_batches(trial, path != "no-gso", diagnostics);
    for (const std::string& warning : diagnostics.warnings()) report_.warn(warning);
    const double rate = static_cast<double>(last_.sent) * trial.size * 8e-9 / last_.seconds;
    const std::uint64_t lost = last_.sent - std::min(last_.sent, last_.arrived);
    report_.info(fmt::format("  {}, {} B, {}: {:.2f} Gb/s for {:.1f} s lost {} of {}", path,
                             trial.size, describe(trial), rate, last_.seconds, lost, last_.sent));
    sample.insert(sample.end(), {{"asked_gbit_per_s", trial.gbit_per_s},
                                 {"sent_gbit_per_s", rate},
                                 {"seconds", last_.seconds},
                                 {"packets", last_.sent},
                                 {"lost", lost}});
    sweep_.samples.add(sample);
    return {rate, last_.sent != 0 && last_.sent == last_.arrived};
  }

  void measure(IngestTrial trial, const std::string& path) {
    Record row{{"datagram_bytes", std::uint64_t{trial.size}},
               {"tx_queues", std::uint64_t{trial.tx_queues}},
               {"queues", std::uint64_t{trial.queues}},
               {"path", path}};
    const SearchResult found = search_rate(
        [&](double rate, bool is_long) {
          trial.gbit_per_s = rate;
          trial.seconds = is_long ? options_.seconds : options_.trial_seconds;
          return attempt(trial, path, row);
        },
        options_.steps);
    if (interrupted()) return;
    if (path == "plain") plain_rate_ = found.rate;
    if (!found.rate) {
      report_.warn(fmt::format("{}, {} B, {}: no rate held without loss", path, trial.size,
                               describe(trial)));
    } else if (trial.flows() == 1) {
      single_rates_[path] = *found.rate;
    }
    const auto if_found = [&](const Cell& cell) { return found.rate ? cell : Cell(); };
    const double rate = found.rate.value_or(0);
    const bool has_offloads = path == "gso" || path == "hw";
    row.insert(
        row.end(),
        {{"gso", has_offloads},
         {"gro", has_offloads},
         {"rate_gbit_per_s", or_null(found.rate)},
         {"mpackets_per_s", if_found(rate * 1e3 / 8 / trial.size)},
         {"plain_gbit_per_s", or_null(plain_rate_)},
         {"ratio", plain_rate_ ? if_found(rate / *plain_rate_) : Cell()},
         {"scaling", single_rates_.contains(path) ? if_found(rate / single_rates_[path]) : Cell()},
         {"seconds", if_found(last_.seconds)},
         {"packets", if_found(last_.sent)},
         {"limited_by", if_found(found.unpaced ? "sender" : "loss")},
         {"validated", path != "plain"}});
    sweep_.add(row);
  }

  const IngestBenchOptions& options_;
  Report& report_;
  Sweep sweep_;
  std::optional<int> gpu_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> matrix_;  ///< Sending and receiving queues.
  std::optional<double> plain_rate_;
  std::map<std::string, double> single_rates_;  ///< By path, with one queue at each end.
  IngestOutcome last_;
};

}  // namespace

void bench_ingest(const IngestBenchOptions& options, Report& report) {
  IngestBench(options, report).run();
}

}  // namespace gpuwire::detail
