// `bench raw-lat`: one packet at a time, from a direct send queue to a direct receive queue that
// another thread polls.

#include <fmt/core.h>

#include <cstring>

#include "bench/common/loopback_socket.h"
#include "bench/raw_lat/packet_timing.h"
#include "bench/raw_lat/raw_lat.h"
#include "config/derived.h"
#include "config/load.h"
#include "config/names.h"
#include "measure/interrupt.h"
#include "measure/preflight.h"
#include "measure/samples.h"
#include "measure/soundness.h"
#include "measure/spread.h"
#include "measure/sweep.h"
#include "net/net_device.h"
#include "send/burst_writer.h"

namespace gpuwire::detail {
namespace {

constexpr std::string_view kLoopbackUdp = R"(
gpuwire:
  cfg:
    stream_type: socket
    memory_regions:
    - {{name: outgoing, kind: host, num_bufs: 2, buf_size: 65507}}
    - {{name: incoming, kind: host, num_bufs: 4, buf_size: 65507}}
    interfaces:
    - name: receiver
      socket_config: {{mode: server, local_addr: "udp://127.0.0.1:{0}"}}
      rx: {{hardware_timestamps: true, queues: {{id: 0, poll_mode: direct, memory_regions: incoming}}}}
    - name: sender
      socket_config: {{mode: client, local_addr: "udp://127.0.0.1", remote_addr: "udp://127.0.0.1:{0}"}}
      tx: {{queues: {{id: 0, poll_mode: direct, memory_regions: outgoing}}}}
)";
constexpr std::uint64_t kLeastFrame = kPlainHeaderBytes + 4;

/// The first direct queue of one direction.
std::pair<const InterfaceConfig*, const QueueConfig*> find_direct(const Config& config,
                                                                  bool receives) {
  for (const InterfaceConfig& interface : config.interfaces) {
    for (const QueueConfig& queue : receives ? interface.rx.queues : interface.tx.queues) {
      if (queue.poll_mode == PollMode::direct && queue.memory_regions.size() == 1)
        return {&interface, &queue};
    }
  }
  throw Error(Layer::config,
              fmt::format("the config has no {} queue with poll_mode: direct and one region",
                          receives ? "receive" : "send"),
              "See examples/direct.yaml, or leave --config out.");
}

class RawLatency {
 public:
  RawLatency(const RawLatOptions& options, Report& report)
      : options_(options),
        report_(report),
        document_(options.config.path.empty()
                      ? parse_document(fmt::format(kLoopbackUdp, free_udp_port()),
                                       options.config.overrides)
                      : load_document(options.config.path, options.config.overrides)),
        tx_(find_direct(document_.config, false)),
        rx_(find_direct(document_.config, true)),
        stream_(document_.config, {.portable = options.portable}),
        writer_(stream_, tx_.first->name, tx_.second->id, [this] { return stopping_.load(); }),
        sweep_(report,
               {{"frame_bytes", "Frame(B)"},
                {"iterations", "Iters", 0, 7},
                {"send_us", "Send(us)", 2},
                {"submit_to_stamp_us", "ToStamp(us)", 2},
                {"stamp_to_poll_us", "ToPoll(us)", 2},
                {"p50_us", "Total(us)", 2},
                {"p99_us", "p99", 2, 7},
                {"p999_us", "p99.9", 2, 7},
                {"max_us", "Max", 2, 8},
                {"limit_us", "Plain(us)", 2},
                {"ratio", "Ratio", 2},
                {"timeouts", "Timeouts"},
                {"clock", "StampedBy"}},
               options) {}

  void run() {
    const std::string engine(stream_.engine(tx_.first->name));
    if (engine == "tcp")
      throw Error(Layer::config, "raw-lat times packets, and TCP has none",
                  "Use udp:// or stream_type: raw.");
    const std::size_t longest =
        std::min(longest_packet(document_.config, *tx_.first, *tx_.second),
                 longest_packet(document_.config, *rx_.first, *rx_.second)) +
        (sends_frames(*tx_.first) ? 0 : kPlainHeaderBytes);
    for (const std::uint64_t size : options_.sizes)
      require_range("--size", size, kLeastFrame, std::min<std::size_t>(longest, kMaxPacketSize));
    report_.environment = {{"transport", engine}};
    for (const std::string& substitution : stream_.substitutions())
      report_.substitute(substitution);
    preflight(report_, std::nullopt,
              options_.config.path.empty() || engine == "loopback"
                  ? "lo"
                  : find_device(rx_.first->address));
    check_cores(report_, 2);
    sweep_.run([&](std::uint64_t size) { measure(static_cast<std::uint32_t>(size)); },
               options_.sizes);
  }

 private:
  PacketPath stream_path() {
    const MemoryRegionConfig& region =
        *find_region(stream_.config(), rx_.second->memory_regions[0]);
    const auto gpu =
        region.kind == MemoryKind::device ? std::optional(region.affinity) : std::nullopt;
    return {[this](std::span<const std::byte> packet) {
              std::byte* buffer = writer_.add(packet.size());
              if (buffer == nullptr)
                throw stream_.error().value_or(
                    Error(Layer::lifecycle, "the send queue has closed", "Run it again."));
              std::copy(packet.begin(), packet.end(), buffer);
              TxBurst burst = writer_.take();
              const std::int64_t before = ns_since_1970();
              writer_.queue().send(std::move(burst));
              return std::pair(before, ns_since_1970());
            },
            [&queue = stream_.rx(rx_.first->name, rx_.second->id), gpu](Arrived& arrived) {
              const std::optional<Burst> burst = queue.next(100us);
              if (!burst) return false;
              arrived.time_ns = ns_since_1970();
              arrived.stamp = burst->timestamp(burst->size() - 1);
              const std::span<const std::byte> payload = burst->payload(burst->size() - 1);
              arrived.payload.resize(payload.size());
              copy_now(arrived.payload.data(), payload.data(), payload.size(), gpu);
              return true;
            }};
  }

  void measure(std::uint32_t size) {
    const BenchTx* given =
        find_by(document_.workload.tx, &BenchTx::interface_name, tx_.first->name);
    BenchTx section = given != nullptr ? *given : BenchTx{.interface_name = tx_.first->name};
    section.header_size = kPlainHeaderBytes;
    section.payload_size = static_cast<std::uint16_t>(size - kPlainHeaderBytes);
    section.sequence_number_offset = section.sequence_number_start =
        section.sequence_number_modulus = 0;
    const Traffic traffic(section, document_.config);
    const auto limit = percentile(
        (options_.config.path.empty() ? time_plainly(traffic, options_) : Intervals{}).total, 50);
    const Intervals times = time_packets(traffic, stream_path(), options_);
    if (interrupted()) return;

    const std::string name = fmt::format("{} B", size);
    const auto p50 = percentile(times.total, 50);
    check_samples(report_, name, times.total);
    if (times.timeouts != 0)
      report_.warn(
          fmt::format("{}: {} packets timed out, so the row is unsound", name, times.timeouts));
    // A NIC's stamps compare with the system's clock only while something keeps the two in step.
    const bool in_step = p50 && median(times.to_stamp) >= 0 && median(times.from_stamp) >= 0;
    if (p50 && !in_step)
      report_.warn("the clock that stamps packets is not in step with the system's; run phc2sys");
    sweep_.add({{"frame_bytes", std::uint64_t{size}},
                {"iterations", std::uint64_t{times.total.size()}},
                {"send_us", or_null(percentile(times.send, 50))},
                {"submit_to_stamp_us", in_step ? Cell(median(times.to_stamp)) : Cell()},
                {"stamp_to_poll_us", in_step ? Cell(median(times.from_stamp)) : Cell()},
                {"p50_us", or_null(p50)},
                {"p99_us", or_null(percentile(times.total, 99))},
                {"p999_us", or_null(percentile(times.total, 99.9))},
                {"max_us", or_null(maximum(times.total))},
                {"limit_us", or_null(limit)},
                {"ratio", p50 && limit ? Cell(*p50 / *limit) : Cell()},
                {"timeouts", times.timeouts},
                {"clock", p50 ? Cell(std::string(name_of(times.clock))) : Cell()},
                {"sound", times.timeouts == 0},
                {"validated", p50.has_value()}},
               describe_latency(times.total));
    for (std::size_t i = 0; i < times.total.size() && !options_.samples.empty(); ++i) {
      sweep_.samples.add({{"frame_bytes", std::uint64_t{size}},
                          {"send_us", times.send[i]},
                          {"submit_to_stamp_us", times.to_stamp[i]},
                          {"stamp_to_poll_us", times.from_stamp[i]},
                          {"total_us", times.total[i]}});
    }
    if (p50) return;
    stream_.stop();
    for (const std::string& warning : stream_.warnings()) report_.warn(warning);
    throw Error(Layer::measurement, name + ": no packet arrived",
                "Check the MTU, and that bench_tx's addresses lead to the receive queue.");
  }

  const RawLatOptions& options_;
  Report& report_;
  Document document_;
  std::pair<const InterfaceConfig*, const QueueConfig*> tx_;
  std::pair<const InterfaceConfig*, const QueueConfig*> rx_;
  Stream stream_;
  std::atomic<bool> stopping_{false};
  BurstWriter writer_;
  Sweep sweep_;
};

}  // namespace

void bench_raw_lat(const RawLatOptions& options, Report& report) {
  report.settings = {{"config", options.config.path.empty() ? Cell() : Cell(options.config.path)},
                     {"set", options.config.overrides},
                     {"iters", std::uint64_t{options.iters}},
                     {"warmup_iters", std::uint64_t{options.warmup_iters}},
                     {"timeout_us", options.timeout_us}};
  RawLatency(options, report).run();
}

}  // namespace gpuwire::detail
