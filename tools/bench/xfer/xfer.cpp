// `bench xfer`: one-sided transfers between two ranks, beside the limit of their path.

#include <fmt/core.h>

#include <latch>

#include "base/text.h"
#include "base/thread.h"
#include "bench/common/path.h"
#include "bench/xfer/xfer_loop.h"
#include "config/names.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "peer/wire.h"
#include "system/child.h"

namespace gpuwire::detail {
namespace {

/// This rank's half of a pair of devices.
struct WorkerLoop {
  XferEnds ends() { return {engine, memory, descriptor}; }

  int gpu;
  TransferEngine engine;
  Registration memory;
  Message descriptor;  ///< The peer's.
  std::optional<Session> session;
};

/// What the same bytes reach without gpuwire, in GB/s.
struct Limits {
  std::optional<double> path;
  std::optional<double> piecewise;
};

struct Timing {
  std::uint64_t iters = 0;
  std::uint64_t timeouts = 0;
  double seconds = 0;
  std::vector<double> samples_us;
  PhaseSamples phases{};
  Record beside_cpp{};
};

constexpr std::array kPhases{std::pair("prepare/", &PhaseSamples::prepare),
                             std::pair("post/", &PhaseSamples::post),
                             std::pair("transfer/", &PhaseSamples::transfer)};

void describe_phases(const PhaseSamples& phases, Record& details) {
  for (const auto& [name, member] : kPhases) {
    const std::vector<double>& samples = phases.*member;
    if (samples.empty()) continue;
    const std::string key = name;
    details.insert(details.end(), {{key + "mean_us", mean(samples)},
                                   {key + "p99_us", or_null(percentile(samples, 99))},
                                   {key + "max_us", or_null(maximum(samples))}});
  }
}

class XferBench {
 public:
  XferBench(const XferOptions& options, Pair& pair, bool on_gpu, Report& report)
      : options_(options),
        pair_(pair),
        report_(report),
        leads_(pair.rank() == 0),
        is_source_(leads_ == (options.op_type == "write")),
        on_gpu_(on_gpu),
        sweep_(report, columns(), options, leads_) {}

  void run(const std::vector<XferPoint>& points) {
    sweep_.run([&] {
      pair_.explain([&] {
        set_up(points.back());
        const std::uint64_t small = std::min<std::uint64_t>(points.front().bytes, 64);
        transfer({small, 1, small}, 0, 1, true);
        for (const XferPoint& point : points) measure(point);
      });
    });
  }

 private:
  std::vector<Table::Column> columns() const {
    std::vector<Table::Column> all{{"msg_bytes", "MsgSize(B)"},
                                   {"batch", "Batch"},
                                   {"iters", "Iters"},
                                   {"bw_gb_per_s", "AvgBW(GB/s)", 2},
                                   {"avg_lat_us", "AvgLat(us)", 2},
                                   {"total_us", "TotalDur(us)", 2},
                                   {"p50_us", "P50(us)", 2, 9},
                                   {"p99_us", "P99(us)", 2, 9},
                                   {"p999_us", "P99.9(us)", 2},
                                   {"limit_gb_per_s", "Limit(GB/s)", 2},
                                   {"ratio", "Ratio", 2},
                                   {"timeouts", "Timeouts"}};
    if (options_.initiator_devices > 1) all.push_back({"pair", "Pair"});
    if (options_.beside_cpp) {
      all.insert(all.end(), {{"cpp_gb_per_s", "C++(GB/s)", 2},
                             {"over_cpp", "OverC++", 3},
                             {"added_us", "Added(us)", 2}});
    }
    return all;
  }

  void set_up(const XferPoint& largest) {
    const Message theirs = pair_.exchange(pack(static_cast<std::uint8_t>(on_gpu_)));
    peer_on_gpu_ = MessageReader(theirs).get<std::uint8_t>() != 0;
    // The initiator's host memory is pinned if its GPU is the one that will copy.
    const bool may_map = options_.backend == "auto" || options_.backend == "cuda-ipc";
    const bool pins = leads_ && peer_on_gpu_ && may_map && pair_.is_one_host() && gpu_count() > 0;
    const MemoryKind kind = on_gpu_ ? MemoryKind::device
                            : pins  ? MemoryKind::host_pinned
                                    : MemoryKind::host;
    for (unsigned i = 0; i < options_.initiator_devices * options_.threads; ++i) {
      const int gpu = report_.gpu + static_cast<int>(i / options_.threads);
      TransferEngine engine(engine_options(options_, pair_.address()));
      Registration memory = engine.allocate(largest.extent(), kind, gpu);
      Message descriptor = pair_.exchange(memory.descriptor());
      WorkerLoop& worker_loop = worker_loops_.emplace_back(
          WorkerLoop{gpu, std::move(engine), std::move(memory), std::move(descriptor), {}});
      if (leads_)
        worker_loop.session =
            worker_loop.engine.session(worker_loop.memory, worker_loop.descriptor);
    }
    const Session* const session = leads_ ? &*worker_loops_.front().session : nullptr;
    const Message chosen =
        pair_.exchange(leads_ ? pack(session->transport(), session->reason()) : Message{});
    MessageReader fields(chosen);
    transport_ = leads_ ? session->transport() : std::string(fields.text());
    reason_ = leads_ ? session->reason() : std::string(fields.text());
    describe();
    const auto peer_gpu =
        peer_on_gpu_ ? std::optional(options_.dst_gpu.value_or(options_.gpu)) : std::nullopt;
    limit_.emplace(pair_, PathLimit::Spec{transport_, leads_, is_source_,
                                          &worker_loops_.front().memory, report_.gpu, peer_gpu,
                                          options_.channels, options_.workers, options_.rdma});
  }

  void describe() {
    const auto name = [](bool gpu) { return std::string(gpu ? "gpu" : "cpu"); };
    const std::string initiator = name(leads_ ? on_gpu_ : peer_on_gpu_);
    const std::string target = name(leads_ ? peer_on_gpu_ : on_gpu_);
    report_.settings.insert(report_.settings.end(), {{"initiator_mem_type", initiator},
                                                     {"target_mem_type", target},
                                                     {"transport_reason", reason_}});
    if (options_.make_loop) report_.settings.emplace_back("busy_wait", options_.busy_wait);
    report_.info(fmt::format("{} {}s {} memory by {}: {}", initiator, options_.op_type, target,
                             transport_, reason_));
    if (const auto idle = idle_flags(options_, transport_); !idle.empty()) {
      report_.settings.emplace_back("ignored_flags", idle);
      report_.info(fmt::format("note: no effect on {}: {}", transport_, join(idle)));
    }
    describe_path(pair_, transport_, options_.rdma,
                  on_gpu_ ? std::optional(report_.gpu) : std::nullopt, report_);

    const bool has_channels = transport_ == "tcp" || transport_ == "rdma";
    const unsigned workers = transport_ == "ucx" ? 1
                             : has_channels      ? std::min(options_.workers, options_.channels)
                             : transport_ == "shm" && options_.workers > 1 ? options_.workers
                                                                           : 0;
    const bool both = pair_.is_one_host() && !is_local_copy(transport_) && transport_ != "rdma";
    if (leads_) check_cores(report_, worker_loops_.size() * (1 + (both ? 2 : 1) * workers));
  }

  Limits measure_limits(const XferPoint& point) const {
    Limits limits{limit_->rate({point.total(), point.total(), 1}, options_.iters), {}};
    if (point.batch > 1 && is_local_copy(transport_))
      limits.piecewise = limit_->rate({point.bytes, point.stride, point.batch}, options_.iters);
    return limits;
  }

  /// Returns each worker loop's timing, then that of all together; on the target, nothing.
  std::vector<Timing> time_worker_loops(const XferPoint& point, std::uint32_t warmup,
                                        std::uint32_t iters) {
    std::vector<std::unique_ptr<TimedLoop>> loops;
    loops.reserve(worker_loops_.size());
    for (WorkerLoop& worker_loop : worker_loops_) {
      loops.push_back(options_.make_loop
                          ? options_.make_loop(options_, point, worker_loop.ends())
                          : std::make_unique<XferLoop>(options_, point, worker_loop.ends()));
    }
    std::latch warm(static_cast<std::ptrdiff_t>(loops.size()));
    Diagnostics diagnostics;
    const auto drive = [&](std::size_t i) {
      TimedLoop& loop = *loops[i];
      std::optional<GpuScope> scope;  // Posts with a CUDA context, as the baseline copy does.
      diagnostics.guard([&] {
        if (on_gpu_ || transport_ == "cuda-ipc") scope.emplace(worker_loops_[i].gpu);
        loop.run(warmup);
      });
      warm.arrive_and_wait();
      if (loop.status() == TransferStatus::done) diagnostics.guard([&] { loop.run(iters); });
    };
    std::vector<std::jthread> threads;
    for (std::size_t i = 1; i < loops.size(); ++i)
      threads.push_back(start_thread("gw-pair", {}, [&, i] { drive(i); }));
    drive(0);
    threads.clear();
    stop_if_interrupted();
    if (diagnostics.error()) throw Error(*diagnostics.error());

    std::vector<Timing> timings;
    Timing all;
    TimePoint start = kNever;
    TimePoint end = kAtOnce;
    for (const auto& made : loops) {
      const TimedLoop& loop = *made;
      const auto samples = loop.samples_us();
      const bool failed = loop.status() != TransferStatus::done;
      if (failed) failure_ = loop.status();
      timings.push_back({samples.size(),
                         failed ? 1U : 0U,
                         to_seconds(loop.end() - loop.start()),
                         {samples.begin(), samples.end()},
                         loop.phases()});
      for (const auto& [name, member] : kPhases) {
        const std::vector<double>& own = loop.phases().*member;
        (all.phases.*member).insert((all.phases.*member).end(), own.begin(), own.end());
      }
      all.iters += samples.size();
      all.timeouts += timings.back().timeouts;
      all.samples_us.insert(all.samples_us.end(), samples.begin(), samples.end());
      start = std::min(start, loop.start());
      end = std::max(end, loop.end());
    }
    all.seconds = to_seconds(end - start);
    if (loops.size() > 1) timings.push_back(std::move(all));
    return timings;
  }

  /// Throws if the data is wrong. If a request fails, it sets `failure_` and returns what it has.
  std::vector<Timing> transfer(const XferPoint& point, std::uint32_t warmup, std::uint32_t iters,
                               bool validate) {
    ++turn_;
    const auto key = [this](int rank, const WorkerLoop& worker_loop) {
      return turn_ << 16 | (&worker_loop - worker_loops_.data()) << 1 | rank;
    };
    for (const WorkerLoop& worker_loop : worker_loops_)
      fill_pattern(worker_loop.memory, worker_loop.gpu, point.extent(),
                   key(pair_.rank(), worker_loop));
    pair_.barrier();
    std::vector<Timing> timings;
    if (leads_) timings = time_worker_loops(point, warmup, iters);
    if (failure_) return timings;
    pair_.barrier();
    for (const WorkerLoop& worker_loop : worker_loops_) {
      if (is_source_ || !validate) break;
      check_pattern(worker_loop.memory, worker_loop.gpu, {point.bytes, point.stride, point.batch},
                    key(1 - pair_.rank(), worker_loop), key(pair_.rank(), worker_loop));
    }
    pair_.barrier();
    return timings;
  }

  void require_no_failure() const {
    if (!failure_) return;
    throw Error(*failure_ == TransferStatus::failed ? Layer::system : Layer::connection,
                fmt::format("a transfer failed: {}", to_string(*failure_)),
                "Look at the peer's output. For a slow path, raise --request-timeout.");
  }

  void measure(const XferPoint& point) {
    require_no_failure();
    const Limits limits = measure_limits(point);
    const std::uint32_t divisor = point.bytes > 1 << 20 ? options_.large_iters_divisor : 1;
    auto timings = transfer(point, options_.warmup_iters / divisor, options_.iters / divisor,
                            options_.validate);
    // After the check of the data, which the C++ loop must have no part in passing.
    if (options_.beside_cpp && leads_ && !failure_)
      timings.front().beside_cpp = compare_with_cpp(options_, point, worker_loops_.front().ends());
    if (!failure_) pair_.barrier();
    for (std::size_t i = 0; i < timings.size(); ++i) {
      const bool is_sum = i == worker_loops_.size();
      add_row(point, is_sum ? "all" : std::to_string(i), timings[i], is_sum ? Limits{} : limits);
    }
    require_no_failure();
  }

  void add_row(const XferPoint& point, const std::string& worker_loop, const Timing& timing,
               const Limits& limits) {
    const Record name{{"msg_bytes", point.bytes}, {"batch", point.batch}, {"pair", worker_loop}};
    const auto transfers = static_cast<double>(timing.iters * point.batch);
    std::optional<double> latency;
    std::optional<double> rate;
    if (timing.iters != 0) {
      latency = timing.seconds * 1e6 / transfers;
      rate = static_cast<double>(point.bytes) * transfers / 1e9 / timing.seconds;
    }
    Record row = name;
    row.insert(row.end(), {{"iters", timing.iters},
                           {"bw_gb_per_s", or_null(rate)},
                           {"avg_lat_us", or_null(latency)},
                           {"total_us", timing.seconds * 1e6},
                           {"p50_us", or_null(percentile(timing.samples_us, 50))},
                           {"p99_us", or_null(percentile(timing.samples_us, 99))},
                           {"p999_us", or_null(percentile(timing.samples_us, 99.9))},
                           {"limit_gb_per_s", or_null(limits.path)},
                           {"ratio", rate && limits.path ? Cell(*rate / *limits.path) : Cell()},
                           {"piecewise_gb_per_s", or_null(limits.piecewise)},
                           {"timeouts", timing.timeouts},
                           {"sound", !failure_},
                           {"validated", options_.validate && !failure_}});
    if (options_.beside_cpp && timing.beside_cpp.empty()) {
      for (const char* key : {"cpp_gb_per_s", "over_cpp", "added_us"})
        row.emplace_back(key, nullptr);
    }
    row.insert(row.end(), timing.beside_cpp.begin(), timing.beside_cpp.end());
    Record details = describe_latency(timing.samples_us);
    details.push_back(describe_rate(rate, timing.samples_us, Average::mean));
    details.emplace_back("min_us", or_null(percentile(timing.samples_us, 0)));
    describe_phases(timing.phases, details);
    sweep_.add(row, details);
    if (worker_loop == "all") return;
    check_samples(report_, fmt::format("{} B × {}", point.bytes, point.batch), timing.samples_us);
    sweep_.samples.add_series(name, "request_us", std::span(timing.samples_us));
  }

  const XferOptions& options_;
  Pair& pair_;
  Report& report_;
  const bool leads_;
  const bool is_source_;
  const bool on_gpu_;
  bool peer_on_gpu_ = false;
  Sweep sweep_;
  std::vector<WorkerLoop> worker_loops_;
  std::string transport_;
  std::string reason_;
  std::optional<PathLimit> limit_;
  std::uint64_t turn_ = 0;
  std::optional<TransferStatus> failure_;
};

/// Chooses this rank's memory, and the GPU that the report describes.
bool choose_memory(const XferOptions& options, int rank, Report& report) {
  const std::string& own = rank == 0 ? options.initiator_mem_type : options.target_mem_type;
  const std::string& asked = own.empty() ? options.mem_type : own;
  const bool on_gpu = asked == "auto" ? gpu_count() > 0 : asked == "gpu";
  report.gpu = rank == 0 ? options.gpu : options.dst_gpu.value_or(options.gpu);
  if (!on_gpu) return false;
  require_gpu(report.gpu + static_cast<int>(options.initiator_devices) - 1, "GPU memory");
  check_gpu_is_idle(report, report.gpu);
  return true;
}

}  // namespace

void run_ranks(const XferOptions& options, const Record& settings, Report& report,
               const std::function<void(Pair&, bool on_gpu)>& body) {
  if (options.backend == "rdma") require_rdma(options.rdma);
  PairOptions meeting = options.pair;
  std::optional<Child> local_peer;
  bool has_met = false;
  if (options.local && !options.is_local_peer) {
    meeting.rank = 0;
    meeting.port = 0;
    meeting.on_listening = [&](std::uint16_t port) {
      std::vector<std::string> arguments = options.arguments;
      arguments.push_back(fmt::format("--local-peer={}", port));
      local_peer.emplace(std::move(arguments), 10s);
    };
    meeting.is_peer_gone = [&] {
      if (has_met || !local_peer || !local_peer->poll()) return false;
      throw Error(Layer::connection, "the second rank ended before it connected",
                  "Look at its output above, and at the limits that ulimit -a shows.");
    };
  }
  meeting.complete(report);
  Pair pair(meeting, settings, report);
  has_met = true;
  if (options.is_local_peer) report.silence();  // From here on, rank 0 reports its errors.
  pair.run([&] { body(pair, choose_memory(options, pair.rank(), report)); });
}

void bench_xfer(const XferOptions& options, Report& report) {
  report.set_log_level(*parse_name<LogLevel>(options.log_level));
  const std::vector<XferPoint> points = plan_points(options);
  run_ranks(options, shared_settings(options), report,
            [&](Pair& pair, bool on_gpu) { XferBench(options, pair, on_gpu, report).run(points); });
}

}  // namespace gpuwire::detail
