// `bench reorder`: the real stage on packets that are already in memory, beside a plain copy.

#include <fmt/core.h>

#include "bench/common/conversions.h"
#include "bench/reorder/reorder.h"
#include "bench/reorder/reorder_harness.h"
#include "config/derived.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "memory/gpu.h"
#include "packet/frame.h"

namespace gpuwire::detail {
namespace {

std::vector<Table::Column> columns_for(bool with_methods) {
  std::vector<Table::Column> columns{
      {"sample_bytes", "Samples(B)"},       {"offset", "Offset"},
      {"convert", "Convert", 0, 11},        {"bw_gb_per_s", "BW(GB/s)", 1},
      {"limit_gb_per_s", "Limit(GB/s)", 1}, {"ratio", "Ratio", 3},
      {"mpackets_per_s", "Mpps", 1, 7},     {"min_us", "Min(us)", 1, 9},
      {"p50_us", "P50(us)", 1, 9},          {"max_us", "Max(us)", 1, 9}};
  if (with_methods)
    columns.insert(columns.end(), {{"method", "Method", 0, 8}, {"counter_ratio", "OfCounter", 3}});
  return columns;
}

/// The limit of the path: one contiguous copy of as many bytes as a burst has samples.
class PlainCopy {
 public:
  PlainCopy(const PacketSet& packets, const Placement& output)
      : from_(packets.memory()),
        to_(std::size_t{packets.spec().sample_bytes} * packets.spec().slots *
                packets.spec().batches,
            output) {
    if (output.gpu()) stream_.emplace();
  }

  double bytes() const { return static_cast<double>(to_.size()); }

  void run(std::uint32_t copies) {
    for (std::uint32_t i = 0; i < copies; ++i) {
      // A copy from an odd address is slower, which would flatter the stage.
      const std::byte* from = from_ + turn_++ % PacketSet::kBursts * (to_.size() / 4096 * 4096);
      if (stream_) {
        cuda::copy(to_.data(), from, to_.size(), stream_->get());
      } else {
        std::memcpy(to_.data(), from, to_.size());
      }
    }
    if (stream_) stream_->synchronize();
  }

 private:
  const std::byte* from_;
  Buffer to_;
  std::optional<GpuStream> stream_;
  std::size_t turn_ = 0;
};

class ReorderBench {
 public:
  ReorderBench(const ReorderBenchOptions& options, Report& report)
      : options_(options),
        report_(report),
        methods_(parse_methods(options.methods)),
        with_methods_(!std::ranges::all_of(methods_, &Method::is_counter)),
        sweep_(report, columns_for(with_methods_), options) {
    const PacketPathChoice path = choose_packet_path(options, options.source, report);
    gpu_ = path.output.gpu().has_value();
    source_name_ = path.source_name;
    source_ = path.source;
    output_ = path.output;
    bursts_per_sample_ = source_.kind == MemoryKind::device ? 32 : 1;
    if (gpu_ && (source_.kind == MemoryKind::host_pinned || with_methods_))
      bursts_per_sample_ = PacketSet::kBursts;
  }

  void run() {
    const std::vector<NamedConversion> conversions = parse_conversions(options_.conversions);
    report_.settings.insert(report_.settings.end(), {{"source", source_name_},
                                                     {"total_bytes", options_.total_bytes},
                                                     {"batch_bytes", batch_bytes()},
                                                     {"loss", options_.loss},
                                                     {"duplicate", options_.duplicate},
                                                     {"iters", std::uint64_t{options_.iters}}});
    const auto specs = list_specs();
    report_.info(fmt::format("packets in {} memory, reordered by the {}; bytes counted: {}",
                             source_name_, gpu_ ? "GPU" : "CPU", counted()));
    preflight(report_, output_.gpu());
    check_cores(report_, 1);
    if (gpu_) check_gpu_is_idle(report_, options_.gpu);
    const GpuScope scope(output_.gpu());
    PacketSet trial(spec_for(options_.sizes.front(), options_.offsets.front(), 1 << 20),
                    conversions.front().types);
    ReorderHarness(trial, output_).run_checked();

    sweep_.run(
        [&](const auto& point, const NamedConversion& conversion) {
          const auto& [spec, method] = point;
          PacketSet packets(spec, conversion.types, method);
          // The same frames, but for their headers, are timed in turn under the plain counter.
          std::optional<PacketSet> plain;
          if (!method->is_counter) plain.emplace(packets.spec(), packets.sender().stream().types);
          PlainCopy copy(packets, output_);
          measure(packets, plain, copy, conversion);
        },
        specs, conversions);
  }

 private:
  std::uint64_t batch_bytes() const {
    if (options_.batch_bytes != 0) return options_.batch_bytes;
    return with_methods_ ? std::min<std::uint64_t>(options_.total_bytes, 8 << 20)
                         : options_.total_bytes;
  }

  std::vector<std::pair<PacketSet::Spec, const Method*>> list_specs() const {
    constexpr std::uint32_t kDeepestShuffle = 8192;  // A sequence number may have only 16 bits.
    std::vector<std::pair<PacketSet::Spec, const Method*>> specs;
    for (const std::uint64_t size : options_.sizes) {
      for (const Method* method : methods_) {
        for (std::size_t i = 0; method->is_counter && i < options_.offsets.size(); ++i)
          specs.emplace_back(spec_for(size, options_.offsets[i], options_.total_bytes), method);
        if (method->is_counter) continue;
        PacketSet::Spec spec = spec_for(size, kPlainHeaderBytes, options_.total_bytes);
        if (spec.slots < 32 || size % 8 != 0 || size < 256 || size > 16384) {
          throw Error(Layer::config, fmt::format("--size {} does not suit --method", size),
                      "Give a multiple of 8 from 256 to 16384, and a batch of 32 packets or more.");
        }
        const std::uint32_t packets = spec.slots * spec.batches;
        spec.slots = std::min(spec.slots, kDeepestShuffle);
        spec.batches = packets / spec.slots;
        specs.emplace_back(spec, method);
      }
    }
    return specs;
  }

  std::string counted() const {
    if (!gpu_) return "written";
    return source_.kind == MemoryKind::device ? "read plus written" : "read";
  }

  PacketSet::Spec spec_for(std::uint64_t size, std::uint64_t offset, std::uint64_t total) const {
    const std::uint64_t batch = std::min(total, batch_bytes());
    if (size < 4 || offset < kPlainHeaderBytes || offset > kMaxPacketSize ||
        size > kMaxPacketSize - offset) {
      throw Error(Layer::config,
                  fmt::format("--size {} with --offset {} is not a UDP frame", size, offset),
                  "Give a size of 4 or more and an offset of 42 or more, together up to 65535.");
    }
    if (batch / size < 2 || total / size > 1 << 24) {
      throw Error(Layer::config, fmt::format("--size {} does not fit --total or --batch", size),
                  "A batch needs 2 packets or more, and the total at most 2^24.");
    }
    return {source_,
            static_cast<std::uint32_t>(size),
            static_cast<std::uint32_t>(offset),
            static_cast<std::uint32_t>(batch / size),
            static_cast<std::uint32_t>(total / batch),
            options_.loss,
            options_.duplicate};
  }

  template <class Subject>
  double time_us(Subject& subject) const {
    if constexpr (std::is_same_v<Subject, ReorderHarness>) subject.prepare(bursts_per_sample_);
    const TimePoint start = Clock::now();
    subject.run(bursts_per_sample_);
    return to_seconds(Clock::now() - start) * 1e6 / bursts_per_sample_;
  }

  void measure(PacketSet& packets, std::optional<PacketSet>& plain, PlainCopy& copy,
               const NamedConversion& conversion) {
    const PacketSet::Spec& spec = packets.spec();
    ReorderHarness harness(packets, output_);
    std::optional<ReorderHarness> counter;
    if (plain) counter.emplace(*plain, output_);
    const std::uint32_t warm_up = std::max(2U, bursts_per_sample_);
    harness.prepare(warm_up);
    harness.run(warm_up);
    if (counter) counter->run(warm_up);
    copy.run(bursts_per_sample_);
    std::vector<double> stage_us(options_.iters);
    std::vector<double> copy_us(options_.iters);
    std::vector<double> counter_us(options_.iters);
    for (std::uint32_t i = 0; i < options_.iters; ++i) {
      copy_us[i] = time_us(copy);
      stage_us[i] = time_us(harness);
      if (counter) counter_us[i] = time_us(*counter);
    }
    harness.run_checked();
    if (counter) counter->run_checked();

    Record point{{"sample_bytes", std::uint64_t{spec.sample_bytes}},
                 {"offset", std::uint64_t{spec.offset}},
                 {"convert", conversion.name}};
    if (counter) point.emplace_back("method", std::string(packets.sender().method().name));
    for (std::uint32_t i = 0; i < options_.iters; ++i) {
      Record sample = point;
      sample.insert(sample.end(), {{"stage_us", stage_us[i]}, {"copy_us", copy_us[i]}});
      sweep_.samples.add(sample);
    }
    check_samples(
        report_,
        fmt::format("{} B at offset {}, {}", spec.sample_bytes, spec.offset, conversion.name),
        stage_us);

    const bool counts_read = gpu_;
    const bool counts_written = !gpu_ || source_.kind == MemoryKind::device;
    const std::uint64_t per_packet =
        (counts_read ? spec.sample_bytes : 0) +
        (counts_written ? output_bytes(conversion.types, spec.sample_bytes) : 0);
    const double mpps = packets.packets_per_burst() / median(stage_us);
    const double rate = mpps * static_cast<double>(per_packet) / 1e3;
    const double limit =
        copy.bytes() * (counts_read && counts_written ? 2 : 1) / median(copy_us) / 1e3;
    Record row = point;
    row.insert(row.end(), {{"bw_gb_per_s", rate},
                           {"limit_gb_per_s", limit},
                           {"ratio", rate / limit},
                           {"counted", counted()},
                           {"mpackets_per_s", mpps},
                           {"min_us", *std::min_element(stage_us.begin(), stage_us.end())},
                           {"p50_us", median(stage_us)},
                           {"p99_us", or_null(percentile(stage_us, 99))},
                           {"max_us", or_null(maximum(stage_us))},
                           {"validated", true}});
    if (counter) row.emplace_back("counter_ratio", median(counter_us) / median(stage_us));
    sweep_.add(row, {describe_rate(rate, stage_us)});
  }

  const ReorderBenchOptions& options_;
  Report& report_;
  std::vector<const Method*> methods_;
  bool with_methods_;
  Sweep sweep_;
  bool gpu_ = false;
  std::string source_name_;
  Placement source_;
  Placement output_;
  std::uint32_t bursts_per_sample_ = 1;
};

}  // namespace

void bench_reorder(const ReorderBenchOptions& options, Report& report) {
  ReorderBench(options, report).run();
}

}  // namespace gpuwire::detail
