// `bench pipeline`: one live stream, from polling to the batches that a consumer takes.

#include "bench/pipeline/pipeline.h"

#include <fmt/core.h>

#include <cstring>

#include "base/thread.h"
#include "bench/common/conversions.h"
#include "bench/pipeline/matmul_load.h"
#include "bench/pipeline/receive_ring.h"
#include "bench/write/write_kernels.h"
#include "config/derived.h"
#include "gpuwire/stream.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/table.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kBatchBuffers = 16;
constexpr int kBatchesChecked = 3;
constexpr std::size_t kPacketsChecked = 256;
constexpr int kIntervals = 10;
/// Paced packets start to arrive this long after the stream is asked to start.
constexpr Duration kStartDelay = 500ms;
constexpr Duration kStallTime = 20s;

/// One row of the table.
struct PipelinePoint {
  const Method* method;
  ExampleStream stream;
  std::uint32_t queues;
  std::string conversion;
};

/// Thread 0 is the consumer, 1 the stage, and the rest are the queues'. They get every other core,
/// which on many machines keeps them off each other's hyperthreads.
std::optional<int> core_for(std::size_t thread, std::size_t queues) {
  const std::vector<int> cores = allowed_cores();
  return cores.size() >= 2 * (queues + 3) ? std::optional(cores[2 + 2 * thread]) : std::nullopt;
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
                         {"batches", output.kind, output.affinity, kBatchBuffers,
                          sender.batch_bytes()}},
      .interfaces = {{.name = "ring", .address = "loopback", .rx = rx}}};
}

class PipelineBench {
 public:
  PipelineBench(const PipelineBenchOptions& options, Report& report)
      : options_(options),
        report_(report),
        path_(choose_packet_path(options, options.source, report)),
        table_(report, columns(), options.csv),
        samples_(options.samples) {}

  void run() {
    if (options_.beside_matmul) require_gpu(options_.gpu, "--beside-matmul");
    const std::vector<PipelinePoint> points = list_points();
    report_.settings.insert(report_.settings.end(), {{"source", path_.source_name},
                                                     {"batch_bytes", options_.batch_bytes},
                                                     {"ring_bytes", options_.ring_bytes},
                                                     {"loss", options_.loss},
                                                     {"duplicate", options_.duplicate},
                                                     {"shuffle", options_.shuffle},
                                                     {"rate_gbit_per_s", options_.rate_gbit_per_s},
                                                     {"beside_matmul", options_.beside_matmul}});
    preflight(report_, path_.output.gpu());
    check_cores(report_, *std::max_element(options_.queues.begin(), options_.queues.end()) + 2);
    if (path_.output.gpu()) check_gpu_is_idle(report_, options_.gpu);
    const GpuScope scope(path_.output.gpu());
    keeping_rows(table_, samples_, [&] {
      for (const PipelinePoint& point : points) {
        if (!interrupted()) measure(point);
      }
    });
    if (interrupted()) report_.warn("interrupted; the table is incomplete");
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
    if (options_.beside_matmul) all.push_back({"matmul_ratio", "Matmul", 3});
    return all;
  }

  std::vector<PipelinePoint> list_points() const {
    const std::vector<NamedConversion> conversions = parse_conversions(options_.conversions);
    std::vector<PipelinePoint> points;
    for (const std::uint64_t size : options_.sizes) {
      require_range("--size", size, 4, kMaxPacketSize - 128);
      require_range("--batch", options_.batch_bytes, 2 * size, size << 20);
      const auto slots = static_cast<std::uint32_t>(options_.batch_bytes / size);
      for (const std::uint64_t queues : options_.queues) {
        require_range("--queues", queues, 1, 16);
        require_range("--ring", options_.ring_bytes,
                      std::max<std::uint64_t>(16 * slots, 1024 * queues) * size, size << 30);
        for (const Method* method : parse_methods(options_.methods)) {
          for (const std::uint64_t sources : options_.sources) {
            require_range("--sources", sources, 1, 1024);
            for (const auto& [name, types] : conversions) {
              points.push_back({method,
                                {static_cast<std::uint32_t>(size), slots,
                                 static_cast<std::uint32_t>(sources), types},
                                static_cast<std::uint32_t>(queues),
                                name});
            }
          }
        }
      }
    }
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

  /// `first_id` is that of the stream's first batch.
  Timing consume(Stream& stream, const ExampleStream& sent, std::int64_t first_id,
                 const ReceiveRing::Pace& pace, double seconds) const {
    Reorder& stage = stream.reorder("samples");
    Timing timing;
    timing.latency_us.reserve(1 << 20);
    take_batch(stream, stage);
    TimePoint start = Clock::now();
    for (int interval = 0; interval < kIntervals && !interrupted(); ++interval) {
      double packets = 0;
      TimePoint now = start;
      while (to_seconds(now - start) < seconds / kIntervals) {
        const Batch batch = take_batch(stream, stage);
        now = Clock::now();
        packets += static_cast<double>(batch.present_count()) * sent.packets_per_batch /
                   static_cast<double>(batch.slots());
        if (pace.packets_per_ns == 0) continue;
        const TimePoint last_packet =
            pace.time_of((batch.id() - first_id + 1) * sent.packets_per_batch - 1);
        timing.latency_us.push_back(to_seconds(now - last_packet) * 1e6);
      }
      timing.us_per_packet.push_back(to_seconds(now - std::exchange(start, now)) * 1e6 / packets);
    }
    return timing;
  }

  /// The products a second while `work` runs.
  static double rate_during(const MatmulLoad& load, const std::function<void()>& work) {
    const TimePoint start = Clock::now();
    const std::uint64_t before = load.products();
    work();
    return static_cast<double>(load.products() - before) / to_seconds(Clock::now() - start);
  }

  void measure(const PipelinePoint& point) {
    ExampleSender sender(*point.method, point.stream);
    const ExampleStream& sent = sender.stream();
    ReceiveRing ring({path_.source, options_.ring_bytes, point.queues, options_.loss,
                      options_.duplicate, static_cast<std::uint32_t>(options_.shuffle)},
                     sender);
    const double limit = measure_limit();
    const Cell launch_us = measure_launch_us();
    std::optional<MatmulLoad> load;
    double products_alone = 0;
    if (options_.beside_matmul) {
      load.emplace(options_.gpu);
      std::this_thread::sleep_for(1s);  // Until the GPU's clock has settled.
      products_alone =
          rate_during(*load, [&] { std::this_thread::sleep_for(from_seconds(options_.seconds)); });
    }
    const ReceiveRing::Pace pace{deadline_after(kStartDelay),
                                 options_.rate_gbit_per_s / 8 / sent.sample_bytes};
    // The threads in the NIC's place get the cores between the queues'.
    std::vector<std::optional<int>> nic_cores(point.queues);
    for (std::size_t queue = 0; queue < point.queues; ++queue) {
      if (const auto core = core_for(2 + queue, point.queues)) nic_cores[queue] = *core + 1;
    }
    Stream stream(make_config(sender, point.queues, path_.source, path_.output),
                  {.sources = {{"ring", ring.make_sources(pace, nic_cores)}}});
    pin_to_core(core_for(0, point.queues));
    Reorder& stage = stream.reorder("samples");
    const std::int64_t first_id = take_batch(stream, stage).id();
    consume(stream, sent, first_id, pace, options_.seconds / 4);
    Timing timing;
    const auto time = [&] { timing = consume(stream, sent, first_id, pace, options_.seconds); };
    const Cell matmul_ratio = load ? Cell(rate_during(*load, time) / products_alone) : Cell();
    if (!load) time();
    if (interrupted()) return;
    const ReorderCounters seen = stage.counters();
    // A duplicate is late if its batch has gone.
    if (seen.overrun + seen.malformed + seen.resyncs != 0 ||
        (seen.late != 0 && options_.duplicate == 0))
      fail_data_check("lost packets");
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
    samples_.add_series(row, "latency_us", std::span<const double>(timing.latency_us));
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
                           {"matmul_ratio", matmul_ratio},
                           {"validated", true}});
    table_.add(row);
  }

  const PipelineBenchOptions& options_;
  Report& report_;
  const PacketPathChoice path_;
  Table table_;
  CsvFile samples_;
};

}  // namespace

void bench_pipeline(const PipelineBenchOptions& options, Report& report) {
  PipelineBench(options, report).run();
}

}  // namespace gpuwire::detail
