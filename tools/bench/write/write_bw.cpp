// `bench write-bw`: writes with no pause between them, beside one plain copy of the same memory.

#include <fmt/core.h>

#include <thread>

#include "bench/common/path.h"
#include "bench/write/write_kernels.h"
#include "bench/write/write_side.h"
#include "measure/interrupt.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "memory/gpu.h"

namespace gpuwire::detail {
namespace {

/// Sends series of writes, from a kernel or from this thread.
class SeriesWriter {
 public:
  SeriesWriter(const Side& side, Writer& writer) : writer_(writer) {
    if (writer.channel) {
      scope_.emplace(side.gpu);
      result_ = Buffer(sizeof(std::uint64_t), {MemoryKind::host_pinned, side.gpu});
      stream_.emplace();
      finished_.emplace();
    }
    const auto& lists = side.options.post_list;
    pieces_.reserve(*std::max_element(lists.begin(), lists.end()));
    while (writer.session && requests_.size() < side.options.requests_in_flight)
      requests_.push_back(writer.session->request(pieces_.capacity()));
  }

  /// Returns the microseconds until the last write was in the peer's memory.
  double time(const WriteSeries& series) {
    const TimePoint start = Clock::now();
    stream_ ? send_by_kernel(series) : send_by_host(series);
    const double elapsed_us = to_seconds(Clock::now() - start) * 1e6;
    stop_if_interrupted();
    return elapsed_us;
  }

  /// The best rate of a tenth of the last series, in writes a second. 0 if a kernel sent it.
  double peak_rate() const { return peak_rate_; }

 private:
  void send_by_kernel(WriteSeries series) {
    DeviceChannel& channel = *writer_.channel;
    series.result = result_.as<std::uint64_t>().data();
    launch_series(series, channel.handle(), writer_.surface == "gpu-queue", stream_->get());
    finished_->record(stream_->get());
    // Each wait in the kernel has a deadline.
    while (!finished_->wait_until(deadline_after(1ms))) {
      if (interrupted()) channel.cancel();
    }
    if (*series.result != 0)
      fail_with(static_cast<device::Result>(*series.result), channel.status(), 1);
  }

  void send_by_host(const WriteSeries& series) {
    const auto finish = [](Request& request) {
      if (request.wait() != TransferStatus::done)
        fail_with(device::Result::failed, request.poll(), 0);
    };
    // A tenth lasts from its first post until its last completion is seen.
    const std::uint64_t tenth = std::max<std::uint64_t>(series.writes / series.per_ring / 10, 1);
    std::array<TimePoint, 20> starts{};
    peak_rate_ = 0;
    for (std::uint64_t sent = 0, turn = 0; sent < series.writes && !interrupted(); ++turn) {
      for (pieces_.clear(); pieces_.size() < series.per_ring; ++sent) {
        const std::uint64_t at = sent % series.slots * series.stride;
        pieces_.push_back({at, at, series.bytes});
      }
      Request& request = requests_[turn % requests_.size()];
      finish(request);
      if (turn % tenth == 0) starts[turn / tenth] = Clock::now();
      if (turn >= requests_.size() && (turn - requests_.size() + 1) % tenth == 0) {
        const double seconds = to_seconds(Clock::now() - starts[(turn - requests_.size()) / tenth]);
        peak_rate_ = std::max(peak_rate_, static_cast<double>(tenth * series.per_ring) / seconds);
      }
      request.write(pieces_, {.data_ready = true});
    }
    for (Request& request : requests_) finish(request);
  }

  Writer& writer_;
  std::optional<GpuScope> scope_;
  Buffer result_;
  std::optional<GpuEvent> finished_;
  std::optional<GpuStream> stream_;
  std::vector<Piece> pieces_;
  std::vector<Request> requests_;
  double peak_rate_ = 0;
};

class BandwidthBench {
 public:
  explicit BandwidthBench(Side& side)
      : side_(side),
        options_(side.options),
        sweep_(side.report,
               {{"bytes", "#bytes", 0, 9},
                {"iterations", "#iterations"},
                {"bw_gb_per_s", "BW[GB/s]", 2},
                {"mwrites_per_s", "MsgRate[Mpps]", 3},
                {"post_list", "writes"},
                {"limit_gb_per_s", "limit[GB/s]", 2},
                {"ratio", "ratio", 2},
                {"surface", "surface", 0, 9},
                {"path", "path", 0, 6}},
               options_, side.is_client) {}

  void run() {
    sweep_.run([&] {
      for (const std::string& surface : side_.surfaces) run_surface(surface);
    });
  }

 private:
  WriteSeries series_of(std::uint64_t bytes, std::uint64_t per_ring, std::uint64_t iters) const {
    // More than any cache holds, and with gaps so that no transport can merge two writes.
    constexpr std::uint64_t kWindow = std::uint64_t{512} << 20;
    const std::uint64_t stride = round_up<std::uint64_t>(bytes + 1, bytes < 4096 ? 16 : 256);
    const std::uint64_t slots =
        std::min<std::uint64_t>(ceil_div(kWindow, stride * per_ring), options_.iters) * per_ring;
    return {bytes, stride, slots, iters * per_ring, static_cast<std::uint32_t>(per_ring), nullptr};
  }

  void run_surface(const std::string& surface) {
    std::uint64_t extent = 0;
    for (const std::uint64_t bytes : side_.sizes) {
      for (const std::uint64_t per_ring : options_.post_list) {
        const WriteSeries series = series_of(bytes, per_ring, 1);
        extent = std::max(extent, series.slots * series.stride);
      }
    }
    const std::string own = side_.is_client ? surface : side_.answering(surface);
    const bool copies_by_gpu = side_.is_client && options_.peer == "gpu" && side_.gpu < gpu_count();
    const MemoryKind kind =
        (own != "cpu" && options_.memory != "host") || options_.cpu_writes_gpu_memory
            ? MemoryKind::device
        : own != "cpu" || copies_by_gpu ? MemoryKind::host_pinned
                                        : MemoryKind::host;
    if (options_.cpu_writes_gpu_memory) require_gpu(side_.gpu, "GPU memory");
    Writer writer(side_, own, side_.is_client, kind, extent);
    const PathLimit limit(
        side_.pair,
        {writer.transport, side_.is_client, side_.is_client, &writer.memory, side_.gpu,
         writer.peer_kind == MemoryKind::device ? std::optional(side_.gpu) : std::nullopt,
         options_.channels, 1, options_.rdma});
    side_.pair.explain([&] { sweep(writer, limit); });
  }

  void sweep(Writer& writer, const PathLimit& limit) {
    SeriesWriter series_writer(side_, writer);
    if (side_.is_client) check_cores(side_.report, writer.path == "proxy" ? 2 : 1);

    WriteSeries trial = series_of(side_.sizes.front(), 1, 1);
    trial.slots = 1;
    send_checked(writer, trial, [&] { series_writer.time(trial); });
    for (const std::uint64_t bytes : side_.sizes) {
      for (const std::uint64_t per_ring : options_.post_list) {
        const WriteSeries series = series_of(bytes, per_ring, options_.iters);
        std::vector<double> times_us(options_.repeats);
        std::optional<double> best;
        send_checked(writer, series, [&] {
          const std::uint64_t window = series.slots * bytes;
          best = limit.rate({window, window, 1}, 20);
          series_writer.time(series_of(bytes, per_ring, options_.warmup_iters));
          for (double& time_us : times_us) time_us = series_writer.time(series);
        });
        if (side_.is_client) add_row(writer, series, times_us, series_writer.peak_rate(), best);
      }
    }
    side_.pair.barrier();
  }

  void send_checked(const Writer& writer, const WriteSeries& series,
                    const std::function<void()>& send) {
    const std::uint64_t key = 2 * ++all_series_;
    fill_pattern(writer.memory, side_.gpu, series.slots * series.stride,
                 key + (side_.is_client ? 1 : 0));
    side_.pair.barrier();
    if (side_.is_client) send();
    side_.pair.barrier();
    if (!side_.is_client)
      check_pattern(writer.memory, side_.gpu, {series.bytes, series.stride, series.slots}, key + 1,
                    key);
    side_.pair.barrier();
  }

  void add_row(const Writer& writer, const WriteSeries& series, const std::vector<double>& times_us,
               double peak_rate, std::optional<double> limit) {
    const double writes_per_us = static_cast<double>(series.writes) / median(times_us);
    const double rate = writes_per_us * static_cast<double>(series.bytes) / 1e3;
    const Record name = writer.name(series.bytes, series.per_ring);
    Record row = name;
    row.insert(row.end(), {{"iterations", std::uint64_t{options_.iters}},
                           {"total_us", median(times_us)},
                           {"bw_gb_per_s", rate},
                           {"mwrites_per_s", writes_per_us},
                           {"limit_gb_per_s", or_null(limit)},
                           {"ratio", limit ? Cell(rate / *limit) : Cell()},
                           {"validated", true}});
    const double peak = std::max(rate, peak_rate * static_cast<double>(series.bytes) / 1e9);
    sweep_.add(row, {describe_rate(rate, times_us),
                     {"peak_gb_per_s", writer.channel ? Cell() : Cell(peak)}});
    sweep_.samples.add_series(name, "total_us", std::span(times_us));
    check_samples(side_.report,
                  fmt::format("{}, {} B × {}", writer.surface, series.bytes, series.per_ring),
                  times_us);
  }

  Side& side_;
  const WriteOptions& options_;
  Sweep sweep_;
  std::uint64_t all_series_ = 0;
};

}  // namespace

void bench_write_bw(const WriteOptions& options, Report& report) {
  run_sides(options, report, [](Side& side) { BandwidthBench(side).run(); });
}

}  // namespace gpuwire::detail
