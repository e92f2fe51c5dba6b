// `bench pipeline`: one live stream, from polling to the batches that a consumer takes.

#include "bench/pipeline/pipeline.h"

#include <fmt/core.h>

#include <cstring>

#include "base/thread.h"
#include "bench/common/conversions.h"
#include "bench/pipeline/gpu_load.h"
#include "bench/pipeline/load_kernels.h"
#include "bench/pipeline/receive_ring.h"
#include "bench/pipeline/relay.h"
#include "bench/write/write_kernels.h"
#include "config/derived.h"
#include "gpuwire/stream.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"

namespace gpuwire::detail {
namespace {

/// The batches get this much memory, within these numbers of buffers.
constexpr std::uint64_t kOutputBytes = std::uint64_t{128} << 20;
constexpr std::uint64_t kLeastBuffers = 16;
constexpr std::uint64_t kMostBuffers = 128;
constexpr int kBatchesChecked = 3;
constexpr std::size_t kPacketsChecked = 256;
constexpr int kIntervals = 10;
/// Paced packets start to arrive this long after the stream is asked to start.
constexpr Duration kStartDelay = 500ms;
constexpr Duration kStallTime = 20s;

/// One row of the table.
struct PipelinePoint {
  const Method* method = nullptr;
  ExampleStream stream;
  std::uint32_t queues = 1;
  std::string conversion;
  std::string load;
};

/// Thread 0 is the consumer, 1 the stage, and the rest are the queues'. They get every other core,
/// which on many machines keeps them off each other's hyperthreads.
std::optional<int> core_for(std::size_t thread, std::size_t queues) {
  const std::vector<int> cores = allowed_cores();
  return cores.size() >= 2 * (queues + 3) ? std::optional(cores[2 + 2 * thread]) : std::nullopt;
}

/// For the threads that write headers in the NIC's place: the cores that core_for() leaves, and
/// last those that may share a hyperthread with a queue's.
std::vector<std::optional<int>> cores_for_writers(std::size_t queues) {
  constexpr std::size_t kMostForQueue = 4;
  if (!core_for(0, queues)) return std::vector<std::optional<int>>(queues);
  const std::vector<int> all = allowed_cores();
  std::vector<std::optional<int>> cores(all.begin() + std::ptrdiff_t(2 * (queues + 3)), all.end());
  cores.insert(cores.end(), {all[0], all[1]});
  for (std::size_t queue = 0; cores.size() < queues; ++queue)
    cores.emplace_back(all[7 + 2 * queue]);
  cores.resize(std::min(cores.size() / queues, kMostForQueue) * queues);
  return cores;
}

Config make_config(const ExampleSender& sender, std::uint32_t queues, const Placement& packets,
                   const Placement& output) {
  RxConfig rx{.flow_isolation = true, .flows = {{.id = 1, .actions = {{}}}}};
  rx.flows[0].match.udp_dst = PortRange{4096};
  for (int id = 0; id < static_cast<int>(queues); ++id) {
    rx.queues.push_back({.id = id, .memory_regions = {"packets"}, .batch_size = 64});
    rx.queues.back().cpu_core = core_for(2 + id, queues);
    rx.flows[0].actions[0].ids.push_back(id);
  }
  ReorderConfig& stage = rx.reorder_configs.emplace_back(sender.stage());
  stage.name = "samples";
  stage.flow_ids = {1};
  stage.reorder_type = output.gpu() ? ReorderType::gpu : ReorderType::cpu;
  stage.memory_region = "batches";
  stage.cpu_core = core_for(1, queues);
  return {
      .memory_regions = {{"packets", packets.kind, packets.affinity, std::size_t{16384} * queues,
                          sender.samples_offset() + sender.stream().sample_bytes},
                         {"batches", output.kind, output.affinity,
                          std::clamp(kOutputBytes / sender.batch_bytes(), kLeastBuffers,
                                     kMostBuffers),
                          sender.batch_bytes()}},
      .interfaces = {{.name = "ring", .address = "loopback", .rx = rx}}};
}

class PipelineBench {
 public:
  PipelineBench(const PipelineBenchOptions& options, Report& report)
      : options_(options),
        report_(report),
        path_(choose_packet_path(options, options.source, report)),
        sweep_(report, columns(), options) {}

  void run() {
    if (options_.loads != std::vector<std::string>{"none"}) require_gpu(options_.gpu, "--beside");
    const std::vector<PipelinePoint> points = list_points();
    report_.settings.insert(report_.settings.end(),
                            {{"source", path_.source_name},
                             {"batch_bytes", options_.batch_bytes},
                             {"ring_bytes", options_.ring_bytes},
                             {"loss", options_.loss},
                             {"duplicate", options_.duplicate},
                             {"shuffle", options_.shuffle},
                             {"rate_gbit_per_s", options_.rate_gbit_per_s},
                             {"reserved_sms", std::uint64_t{options_.reserved_multiprocessors}}});
    preflight(report_, path_.output.gpu());
    check_cores(report_, *std::max_element(options_.queues.begin(), options_.queues.end()) + 2);
    if (path_.output.gpu()) check_gpu_is_idle(report_, options_.gpu);
    const GpuScope scope(path_.output.gpu());
    if (path_.output.gpu())
      shares_ = share_gpu(static_cast<int>(options_.reserved_multiprocessors));
    sweep_.run([&](const PipelinePoint& point) { measure(point); }, points);
  }

 private:
  struct Timing {
    std::vector<double> us_per_packet;  ///< For each interval.
    std::vector<double> latency_us;
  };

  std::vector<Table::Column> columns() const {
    std::vector<Table::Column> all{{"sample_bytes", "Samples(B)"},
                                   {"queues", "Queues"},
                                   {"convert", "Convert", 0, 11},
                                   {"rate_gbit_per_s", "Rate(Gb/s)", 1},
                                   {"mpackets_per_s", "Mpps", 1, 7},
                                   {"limit_gb_per_s", "Limit(GB/s)", 1},
                                   {"ratio", "Ratio", 3},
                                   {"p50_us", "P50(us)", 1, 9},
                                   {"p99_us", "P99(us)", 1, 9},
                                   {"launch_us", "Launch(us)", 1}};
    if (options_.methods != std::vector<std::string>{"counter"})
      all.insert(all.end(), {{"method", "Method", 0, 11}, {"sources", "Sources"}});
    if (std::ranges::count(options_.loads, "matmul") != 0)
      all.push_back({"matmul_ratio", "Matmul", 3});
    if (std::ranges::count(options_.loads, "attention") != 0)
      all.push_back({"attention_ratio", "Attention", 3});
    if (options_.sends_again) all.push_back({"growth_mib", "Growth(MiB)", 1});
    if (options_.foreign_loop) all.push_back({"cpp_ratio", "OfC++", 3});
    return all;
  }

  ExampleStream stream_of(std::uint64_t size) const {
    require_range("--size", size, 4, kMaxPacketSize - 128);
    require_range("--batch", options_.batch_bytes, 2 * size, size << 20);
    const std::uint64_t slots = options_.batch_bytes / size;
    for (const std::uint64_t queues : options_.queues) {
      require_range("--queues", queues, 1, 16);
      require_range("--ring", options_.ring_bytes, std::max(16 * slots, 1024 * queues) * size,
                    size << 30);
    }
    return {static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(slots)};
  }

  /// Every combination of the lists, with the later ones changing faster.
  std::vector<PipelinePoint> list_points() const {
    std::vector<PipelinePoint> points(1);
    const auto vary = [&](const auto& values, auto set) {
      for (const PipelinePoint& point : std::exchange(points, {})) {
        for (const auto& value : values) set(points.emplace_back(point), value);
      }
    };
    vary(options_.sizes,
         [&](PipelinePoint& point, std::uint64_t size) { point.stream = stream_of(size); });
    vary(options_.queues,
         [](PipelinePoint& point, std::uint64_t queues) { point.queues = queues; });
    vary(parse_methods(options_.methods),
         [](PipelinePoint& point, const Method* method) { point.method = method; });
    vary(options_.sources, [](PipelinePoint& point, std::uint64_t sources) {
      require_range("--sources", sources, 1, 1024);
      point.stream.sources = sources;
    });
    vary(parse_conversions(options_.conversions),
         [](PipelinePoint& point, const NamedConversion& conversion) {
           point.stream.types = conversion.types;
           point.conversion = conversion.name;
         });
    vary(options_.loads, [](PipelinePoint& point, const std::string& load) { point.load = load; });
    return points;
  }

  /// In GB/s: a host-to-device copy, which is what a NIC on the same PCIe could deliver, or memcpy.
  double measure_limit() const {
    const std::size_t bytes = std::min<std::size_t>(options_.ring_bytes, std::size_t{256} << 20);
    const Buffer from(bytes, {.pin_for = path_.output.gpu()});
    const Buffer to(bytes, path_.output);
    std::optional<GpuStream> stream;
    if (path_.output.gpu()) stream.emplace();
    std::vector<double> rates(9);
    for (double& rate : rates) {
      const TimePoint start = Clock::now();
      if (stream) {
        cuda::copy(to.data(), from.data(), bytes, stream->get());
        stream->synchronize();
      } else {
        std::memcpy(to.data(), from.data(), bytes);
      }
      rate = static_cast<double>(bytes) / to_seconds(Clock::now() - start) / 1e9;
    }
    return median(rates);
  }

  Cell measure_launch_us() const {
    if (!path_.output.gpu()) return {};
    const GpuStream stream;
    std::vector<double> times(201);
    for (double& time : times) {
      const TimePoint start = Clock::now();
      run_empty_kernel(stream.get());
      time = to_seconds(Clock::now() - start) * 1e6;
    }
    return median(times);
  }

  static Batch take_batch(Stream& stream, Reorder& stage) {
    // A consumer that sleeps would add the time that it takes to wake.
    const Duration wait = has_cores_to_spare() ? 0ns : 10ms;
    for (const TimePoint end = deadline_after(kStallTime); Clock::now() < end && !stage.ended();) {
      if (std::optional<Batch> batch = stage.next(wait)) return std::move(*batch);
    }
    if (const auto error = stream.error()) throw Error(*error);
    fail_data_check("delivered no batch");
  }

  static std::vector<TakenBatch> consume(Stream& stream, Reorder& stage, double seconds,
                                         Relay* relay) {
    std::vector<TakenBatch> taken;
    taken.reserve(1 << 20);
    for (const TimePoint end = deadline_after(from_seconds(seconds));
         taken.size() < 2 || (taken.back().time < end && !interrupted());) {
      Batch batch = take_batch(stream, stage);
      if (relay != nullptr) relay->send(batch);
      taken.push_back(
          {batch.id(),
           static_cast<double>(batch.present_count()) / static_cast<double>(batch.slots()),
           Clock::now()});
    }
    return taken;
  }

  /// `first_id` is that of the stream's first batch.
  static Timing time_of(std::span<const TakenBatch> taken, const ExampleStream& sent,
                        std::int64_t first_id, const ReceiveRing::Pace& pace) {
    Timing timing;
    const std::size_t per_interval = std::max<std::size_t>((taken.size() - 1) / kIntervals, 1);
    for (std::size_t first = 1; first + per_interval <= taken.size(); first += per_interval) {
      double batches = 0;
      for (const TakenBatch& batch : taken.subspan(first, per_interval)) {
        batches += batch.present_share;
        if (pace.packets_per_ns == 0) continue;
        const TimePoint last_packet =
            pace.time_of((batch.id - first_id + 1) * sent.packets_per_batch - 1);
        timing.latency_us.push_back(to_seconds(batch.time - last_packet) * 1e6);
      }
      const double seconds =
          to_seconds(taken[first + per_interval - 1].time - taken[first - 1].time);
      timing.us_per_packet.push_back(seconds * 1e6 / (batches * sent.packets_per_batch));
    }
    return timing;
  }

  /// The load's kernels in a second while `work` runs.
  static double rate_during(const GpuLoad& load, const std::function<void()>& work) {
    const TimePoint start = Clock::now();
    const std::uint64_t before = load.kernels();
    work();
    return static_cast<double>(load.kernels() - before) / to_seconds(Clock::now() - start);
  }

  void measure(const PipelinePoint& point) {
    ExampleSender sender(*point.method, point.stream);
    const ExampleStream& sent = sender.stream();
    ReceiveRing ring({path_.source, options_.ring_bytes, point.queues, options_.loss,
                      options_.duplicate, static_cast<std::uint32_t>(options_.shuffle)},
                     sender);
    const double limit = measure_limit();
    const Cell launch_us = measure_launch_us();
    std::optional<GpuLoad> load;
    double kernels_alone = 0;
    const auto share = [&](CudaStream stream) {
      return shares_.owner ? std::optional(stream) : std::nullopt;
    };
    if (point.load != "none") {
      load.emplace(options_.gpu, point.load, share(shares_.rest), shares_.rest_multiprocessors);
      std::this_thread::sleep_for(1s);  // Until the GPU's clock has settled.
      kernels_alone =
          rate_during(*load, [&] { std::this_thread::sleep_for(from_seconds(options_.seconds)); });
    }
    const ReceiveRing::Pace pace{deadline_after(kStartDelay),
                                 options_.rate_gbit_per_s / 8 / sent.sample_bytes};
    const Config config = make_config(sender, point.queues, path_.source, path_.output);
    std::optional<Relay> relay;
    if (options_.sends_again)
      relay.emplace(config, sent.sample_bytes, path_.output.gpu().has_value());
    Stream stream(config,
                  {.sources = {{"ring", ring.make_sources(pace, cores_for_writers(point.queues))}},
                   .cuda_stream = share(shares_.reserved)});
    pin_to_core(core_for(0, point.queues));
    Reorder& stage = stream.reorder("samples");
    const std::int64_t first_id = take_batch(stream, stage).id();
    const auto take = [&](bool is_foreign, double seconds) {
      return is_foreign ? options_.foreign_loop(stream, stage, seconds,
                                                path_.output.gpu() ? "torch" : "numpy")
                        : consume(stream, stage, seconds, relay ? &*relay : nullptr);
    };
    const auto time_loop = [&](bool is_foreign) {
      take(is_foreign, options_.seconds / 4);
      return time_of(take(is_foreign, options_.seconds), sent, first_id, pace);
    };
    if (options_.foreign_loop) take(true, 0);  // It imports its library, which takes seconds.
    const std::optional<Timing> in_cpp =
        options_.foreign_loop ? std::optional(time_loop(false)) : std::nullopt;
    Timing timing;
    const auto time = [&] { timing = time_loop(in_cpp.has_value()); };
    const Cell load_ratio = load ? Cell(rate_during(*load, time) / kernels_alone) : Cell();
    if (!load) time();
    if (interrupted()) return;
    const ReorderCounters seen = stage.counters();
    // A duplicate is late if its batch has gone.
    if (seen.overrun + seen.malformed + seen.resyncs != 0 ||
        (seen.late != 0 && options_.duplicate == 0))
      fail_data_check(fmt::format("lost packets: {} overrun, {} malformed, {} late, {} resyncs",
                                  seen.overrun, seen.malformed, seen.late, seen.resyncs));
    for (int i = 0; i < kBatchesChecked; ++i) {
      const Batch batch = take_batch(stream, stage);
      sender.check(batch, (batch.id() - first_id) * sent.packets_per_batch, ring.is_sent(),
                   kPacketsChecked);
    }
    if (ring.has_run_dry())
      report_.warn(fmt::format("the benchmark itself could not write {} headers fast enough",
                               point.method->name));

    Record row{{"sample_bytes", std::uint64_t{sent.sample_bytes}},
               {"queues", std::uint64_t{point.queues}},
               {"convert", point.conversion}};
    if (!point.method->is_counter)
      row.insert(row.end(), {{"method", std::string(point.method->name)},
                             {"sources", std::uint64_t{sent.sources}}});
    if (load) row.emplace_back("beside", point.load);
    sweep_.samples.add_series(row, "latency_us", std::span<const double>(timing.latency_us));
    const double mpps = 1 / median(timing.us_per_packet);
    const double rate = mpps * sent.sample_bytes / 1e3;
    std::vector<double> us_per_million = timing.us_per_packet;
    for (double& each : us_per_million) each *= 1e6;
    check_samples(report_, fmt::format("{} B, {}", sent.sample_bytes, point.conversion),
                  us_per_million);
    row.insert(row.end(), {{"rate_gbit_per_s", 8 * rate},
                           {"mpackets_per_s", mpps},
                           {"limit_gb_per_s", limit},
                           {"ratio", rate / limit},
                           {"p50_us", or_null(percentile(timing.latency_us, 50))},
                           {"p99_us", or_null(percentile(timing.latency_us, 99))},
                           {"launch_us", launch_us},
                           {"matmul_ratio", point.load == "matmul" ? load_ratio : Cell()},
                           {"validated", true}});
    if (point.load == "attention") row.emplace_back("attention_ratio", load_ratio);
    if (relay) row.emplace_back("growth_mib", relay->close());
    if (in_cpp) row.emplace_back("cpp_ratio", median(in_cpp->us_per_packet) * mpps);
    sweep_.add(row);
  }

  const PipelineBenchOptions& options_;
  Report& report_;
  const PacketPathChoice path_;
  Sweep sweep_;
  GpuShares shares_;
};

}  // namespace

void bench_pipeline(const PipelineBenchOptions& options, Report& report) {
  PipelineBench(options, report).run();
}

}  // namespace gpuwire::detail
