// `bench write-lat`: the round trip of a write, with its tail, beside a bare exchange of flags.

#include <fmt/core.h>

#include "bench/common/path.h"
#include "bench/write/ping_pong_runner.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"

namespace gpuwire::detail {
namespace {

std::vector<double> in_us(const std::vector<std::uint64_t>& samples_ns) {
  std::vector<double> samples;
  samples.reserve(samples_ns.size());
  for (const std::uint64_t sample : samples_ns)
    samples.push_back(static_cast<double>(sample) / 1e3);
  return samples;
}

class LatencyBench {
 public:
  explicit LatencyBench(Side& side)
      : side_(side),
        options_(side.options),
        sweep_(side.report, columns(), options_, side.is_client) {}

  void run() {
    sweep_.run([&] {
      for (const std::string& surface : side_.surfaces) run_surface(surface);
    });
  }

 private:
  std::vector<Table::Column> columns() const {
    std::vector<Table::Column> all{{"bytes", "#bytes", 0, 7},
                                   {"iterations", "#iterations"},
                                   {"t_half_iter_us", "t_half_iter[usec]", 3},
                                   {"t_full_iter_us", "t_full_iter[usec]", 3},
                                   {"t_cuda_us", "t_cuda[usec]", 3},
                                   {"min_us", "min", 2, 7},
                                   {"p50_us", "median", 2, 7},
                                   {"p99_us", "p99", 2, 7},
                                   {"p999_us", "p99.9", 2, 7},
                                   {"max_us", "max", 2, 8},
                                   {"stdev_us", "stdev", 2, 7},
                                   {"timeouts", "timeouts"},
                                   {"per_write_us", "per_write", 3},
                                   {"post_list", "writes"},
                                   {"limit_us", "bare", 2, 6},
                                   {"ratio", "ratio", 2},
                                   {"surface", "surface", 0, 9},
                                   {"path", "path", 0, 6}};
    if (options_.deadline_us) all.push_back({"deadline_misses", "misses"});
    return all;
  }

  PingPong plan_of(std::uint64_t bytes, std::uint64_t writes) {
    return {.bytes = bytes,
            .writes = static_cast<std::uint32_t>(writes),
            .warmup = options_.warmup_iters,
            .iters = options_.iters,
            .timeout_ns = static_cast<std::uint64_t>(options_.timeout_us * 1e3),
            .key = ++plans_ << 40,
            .is_client = side_.is_client,
            .check_each = options_.check_each};
  }

  /// A host thread polls host memory. So does a kernel by default, unless a kernel writes to it
  /// directly: a CPU reaches GPU memory only through a copy, which takes far longer.
  MemoryKind memory_for(const std::string& own, const std::string& other) const {
    if (own == "cpu")
      return other != "cpu" && options_.local ? MemoryKind::host_pinned : MemoryKind::host;
    const bool is_mapped =
        side_.pair.is_one_host() && (options_.backend == "auto" || is_local_copy(options_.backend));
    const bool is_direct = other == "gpu" && options_.path != "proxy" && is_mapped;
    const bool on_device = options_.memory == "auto" ? is_direct || options_.path == "mlx5"
                                                     : options_.memory == "device";
    return on_device ? MemoryKind::device : MemoryKind::host_pinned;
  }

  void run_surface(const std::string& surface) {
    const std::string answering = side_.answering(surface);
    const std::string& own = side_.is_client ? surface : answering;
    const std::string& other = side_.is_client ? answering : surface;
    if (side_.shares_gpu && own != "cpu" && other != "cpu") {
      side_.report.warn(
          "two processes share one GPU, so their kernels are time-sliced and a round trip takes "
          "milliseconds; use --local, --peer cpu or two GPUs");
    }
    const auto most = [](const auto& values) {
      return *std::max_element(values.begin(), values.end());
    };
    const auto writer =
        std::make_shared<Writer>(side_, own, true, memory_for(own, other),
                                 plan_of(most(side_.sizes), most(options_.post_list)).extent());
    if (options_.local) side_.lasting = writer;
    PingPongRunner runner(side_, *writer);
    side_.pair.explain([&] { sweep(*writer, runner, answering); });
    side_.lasting.reset();
  }

  void sweep(Writer& writer, PingPongRunner& runner, const std::string& answering) {
    const unsigned helpers =
        (writer.path == "proxy" ? 1 : 0) + (is_local_copy(writer.transport) ? 0 : 1);
    if (side_.is_client)
      check_cores(side_.report, (side_.pair.is_one_host() ? 2 : 1) * (1 + helpers));

    PingPong trial = plan_of(side_.sizes.front(), 1);
    trial.warmup = 0;
    trial.iters = 1;
    trial.check_each = true;
    require_success(runner.run_turns(trial, false));

    const bool can_be_bare = options_.local && is_local_copy(writer.transport) &&
                             (writer.path == "direct" || writer.peer_kind != MemoryKind::device);
    std::optional<double> bare_us;
    if (!side_.pair.exchange(Message(can_be_bare ? 1 : 0)).empty() && can_be_bare) {
      PingPong plan = plan_of(1, 1);
      plan.check_each = false;
      // Short, since nothing in it looks for an interrupt.
      plan.iters = std::min<std::uint64_t>(plan.iters, 100000);
      plan.warmup = std::min<std::uint64_t>(plan.warmup, 10000);
      const PingPongResult bare = runner.run_turns(plan, true);
      require_success(bare);
      bare_us = percentile(in_us(bare.samples_ns), 50);
    }
    for (const std::uint64_t bytes : side_.sizes) {
      for (const std::uint64_t writes : options_.post_list) {
        const PingPongResult result = runner.run_turns(plan_of(bytes, writes), false);
        if (side_.is_client) add_row(writer, answering, bytes, writes, result, bare_us);
        require_success(result);
      }
    }
  }

  static void require_success(const PingPongResult& result) {
    if (result.outcome.result != device::Result::ok)
      fail_with(result.outcome.result, result.status, result.outcome.timeouts);
  }

  void add_row(const Writer& writer, const std::string& answering, std::uint64_t bytes,
               std::uint64_t writes, const PingPongResult& result, std::optional<double> bare_us) {
    const PingPongOutcome& outcome = result.outcome;
    const std::vector<double> samples = in_us(result.samples_ns);
    const bool whole = outcome.result == device::Result::ok;
    const auto each = [&](double total_us, bool known = true) {
      return known && whole ? std::optional(total_us / static_cast<double>(samples.size()))
                            : std::nullopt;
    };
    const double host_us = result.host_seconds * 1e6;
    const auto by_gpu =
        each(static_cast<double>(outcome.elapsed_ns) / 1e3, writer.channel.has_value());
    const auto middle = percentile(samples, 50);
    std::optional<std::uint64_t> misses;
    if (options_.deadline_us) {
      misses = std::count_if(samples.begin(), samples.end(),
                             [&](double sample) { return sample > *options_.deadline_us; });
    }

    const Record name = writer.name(bytes, writes);
    Record row = name;
    row.insert(row.end(),
               {{"peer", answering},
                {"iterations", outcome.iterations},
                {"t_half_iter_us", or_null(each(host_us / 2))},
                {"t_full_iter_us", or_null(each(host_us))},
                {"t_cuda_us", or_null(by_gpu)},
                {"min_us", or_null(percentile(samples, 0))},
                {"p50_us", or_null(middle)},
                {"p99_us", or_null(percentile(samples, 99))},
                {"p999_us", or_null(percentile(samples, 99.9))},
                {"max_us", or_null(maximum(samples))},
                {"stdev_us", or_null(standard_deviation(samples))},
                {"timeouts", outcome.timeouts},
                {"deadline_misses", or_null(misses)},
                {"per_write_us", or_null(each(host_us / 2 / static_cast<double>(writes)))},
                {"limit_us", or_null(bare_us)},
                {"ratio", middle && bare_us > 0.0 ? Cell(*middle / *bare_us) : Cell()},
                {"sound", whole && outcome.timeouts == 0},
                {"validated", whole}});
    sweep_.add(row, describe_latency(samples));
    sweep_.samples.add_series(name, "rtt_ns", std::span(result.samples_ns));

    Report& report = side_.report;
    const std::string label = fmt::format("{}, {} B × {}", writer.surface, bytes, writes);
    if (outcome.timeouts != 0)
      report.warn(fmt::format("{}: unsound, with {} timeouts", label, outcome.timeouts));
    if (!writer.channel) return check_samples(report, label, samples);
    check_samples(report, label, samples, static_cast<double>(outcome.timer_step_ns) / 1e3);
    if (by_gpu && std::abs(*each(host_us) / *by_gpu - 1) > 0.1) {
      report.warn(
          fmt::format("{}: the host's clock says {:.3g} µs and the GPU's {:.3g}; raise --iters",
                      label, *each(host_us), *by_gpu));
    }
  }

  Side& side_;
  const WriteOptions& options_;
  Sweep sweep_;
  std::uint64_t plans_ = 0;
};

}  // namespace

void bench_write_lat(const WriteOptions& options, Report& report) {
  run_sides(options, report, [](Side& side) { LatencyBench(side).run(); });
}

}  // namespace gpuwire::detail
