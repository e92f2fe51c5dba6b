// `bench readers`: a stream with lossless readers in other processes, in turns with the same alone.

#include "bench/readers/readers.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "bench/common/loopback_source.h"
#include "gpuwire/reader.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "run/stream_driver.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kLongestWait = 60s;

/// What the readers' processes tell this one.
struct ReaderResults {
  std::atomic<std::uint32_t> attached;
  std::atomic<std::uint32_t> finished;
  std::atomic<std::uint64_t> batches;
  std::array<float, 1 << 20> delays_us;  ///< Of the first batches.
};

/// They are forked before CUDA starts, and attach to each round's stream in turn.
class ReaderProcesses {
 public:
  explicit ReaderProcesses(const ReadersBenchOptions& options) : count_(options.readers) {
    void* const shared = mmap(nullptr, sizeof(ReaderResults), PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) throw std::bad_alloc();
    results_ = static_cast<ReaderResults*>(shared);
    while (children_.size() < count_) {
      const pid_t child = fork();
      if (child == 0) read_all_rounds(options);
      if (child < 0)
        throw Error(Layer::system, "cannot start a reader: " + describe_errno(), "Ask for fewer.");
      children_.push_back(child);
    }
  }
  ReaderProcesses(const ReaderProcesses&) = delete;
  ReaderProcesses& operator=(const ReaderProcesses&) = delete;
  ~ReaderProcesses() {
    for (const pid_t child : children_) kill(child, SIGKILL);
    for (const pid_t child : children_) waitpid(child, nullptr, 0);
    munmap(results_, sizeof(ReaderResults));
  }

  std::string name_of_round(std::uint32_t round) const {
    return fmt::format("bench-{}-{}", parent_, round);
  }
  const ReaderResults& results() const { return *results_; }
  /// Waits until every reader has added to `counter` for that round.
  void await(const std::atomic<std::uint32_t>& counter, std::uint32_t round) const {
    for (const TimePoint deadline = deadline_after(kLongestWait);
         counter < count_ * (round + 1) && !interrupted();) {
      if (Clock::now() >= deadline)
        throw Error(Layer::measurement, "a reader has failed", "See its message above.");
      std::this_thread::sleep_for(1ms);
    }
  }

 private:
  [[noreturn]] void read_all_rounds(const ReadersBenchOptions& options) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      for (std::uint32_t round = 0; round < options.iters; ++round) {
        Reader reader(name_of_round(round),
                      {.wait_for_publisher = kLongestWait + from_seconds(options.seconds)});
        ++results_->attached;
        for ([[maybe_unused]] const Batch& batch : reader.batches()) {
          const std::uint64_t number = results_->batches++;
          if (number < results_->delays_us.size())
            results_->delays_us[number] =
                static_cast<float>(to_seconds(reader.counters().delay) * 1e6);
        }
        ++results_->finished;
      }
    } catch (const Error& error) {
      fmt::print(stderr, "a reader: {}\n", error.what());
    }
    _exit(0);
  }

  const std::uint32_t count_;
  const pid_t parent_ = getpid();
  ReaderResults* results_;
  std::vector<pid_t> children_;
};

/// In GB/s. With `readers`, it is that round's.
double run_stream(const ReadersBenchOptions& options, std::optional<int> gpu,
                  const ReaderProcesses* readers, std::uint32_t round) {
  Document document = loopback_source(options.size, options.batch_bytes, gpu);
  if (readers != nullptr)
    document.config.interfaces[0].rx.reorder_configs[0].publish = readers->name_of_round(round);
  Stream stream(document.config);
  if (readers != nullptr) readers->await(readers->results().attached, round);
  StreamDriver driver(stream, document.config, document.workload,
                      {.outputs = {}, .verify_share = 0});
  const auto placed_after = [&](double seconds) {
    sleep_until_interrupted(deadline_after(from_seconds(seconds)));
    return std::pair(stream.reorder("samples").counters().placed, Clock::now());
  };
  const auto [before, start] = placed_after(options.seconds / 4);
  const auto [after, end] = placed_after(options.seconds);
  driver.finish();
  if (const std::optional<Error> error = driver.error()) throw Error(*error);
  if (readers != nullptr) readers->await(readers->results().finished, round);
  return static_cast<double>(after - before) * options.size * 1e-9 / to_seconds(end - start);
}

}  // namespace

void bench_readers(const ReadersBenchOptions& options, Report& report) {
  const ReaderProcesses readers(options);
  const auto gpu = uses_gpu(options, report) ? std::optional(options.gpu) : std::nullopt;
  report.settings.insert(report.settings.end(),
                         {{"seconds", options.seconds}, {"iters", std::uint64_t{options.iters}}});
  preflight(report, gpu);
  Sweep sweep(report,
              {{"readers", "Readers"},
               {"memory", "Memory"},
               {"batch_bytes", "Batch(B)"},
               {"bw_gb_per_s", "GB/s", 2, 7},
               {"limit_gb_per_s", "Alone(GB/s)", 2},
               {"ratio", "Ratio", 2},
               {"p50_us", "Median(us)", 1},
               {"p99_us", "p99(us)", 1}},
              options);
  sweep.run([&] {
    std::vector<double> alone;
    std::vector<double> shared;
    for (std::uint32_t round = 0; round < options.iters && !interrupted(); ++round) {
      alone.push_back(run_stream(options, gpu, nullptr, round));
      shared.push_back(run_stream(options, gpu, &readers, round));
      sweep.samples.add({{"bw_gb_per_s", shared.back()}, {"limit_gb_per_s", alone.back()}});
    }
    if (interrupted()) return;
    const ReaderResults& results = readers.results();
    std::vector<double> delays(
        results.delays_us.begin(),
        results.delays_us.begin() +
            std::min<std::uint64_t>(results.batches, results.delays_us.size()));
    if (delays.empty())
      throw Error(Layer::measurement, "no batch reached a reader", "Raise --seconds.");
    sweep.add({{"readers", std::uint64_t{options.readers}},
               {"memory", gpu ? "device" : "host"},
               {"sample_bytes", std::uint64_t{options.size}},
               {"batch_bytes", std::uint64_t{options.batch_bytes}},
               {"bw_gb_per_s", median(shared)},
               {"limit_gb_per_s", median(alone)},
               {"ratio", median(shared) / median(alone)},
               {"p50_us", median(delays)},
               {"p99_us", or_null(percentile(delays, 99))}},
              {describe_rate(median(shared), shared)});
  });
}

}  // namespace gpuwire::detail
