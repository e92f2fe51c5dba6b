#include "run/replay.h"

#include <fmt/core.h>

#include <thread>

#include "config/workload.h"
#include "engines/capture/capture.h"
#include "send/burst_writer.h"
#include "stream/plan/plan.h"

namespace gpuwire::detail {
namespace {

/// Packets are queued this far ahead of their time, and so little is waiting when a run is ended.
constexpr Duration kLead = 20ms;

template <class AnyConfig>
auto& sender_of(AnyConfig& config) {
  for (auto& interface : config.interfaces) {
    if (!interface.tx.queues.empty()) return interface;
  }
  throw no_queue_to_run(config, "send ");
}

class Replay final : public StreamTask {
 public:
  Replay(const ReplayOptions& options, Stream& stream, const InterfaceConfig& interface)
      : options_(options),
        capture_(open_capture(options.path,
                              sends_frames(interface) ? Fragments::keep : Fragments::join)),
        writer_(stream, interface.name, interface.tx.queues[0].id,
                [this] { return stopping_.load(); }),
        frames_(sends_frames(interface)),
        longest_(longest_packet(stream.config(), interface, interface.tx.queues[0])) {}

  void run() override {
    const std::jthread watcher = interrupt_when(*capture_, [this] { return stopping_.load(); });
    diagnostics_.guard([&] {
      for (Received got;
           !stopping_ && !(got = capture_->receive({}, kNever)).ended &&
           std::ranges::all_of(got.packets, [&](const PacketView& view) { return add(view); });) {
      }
    });
    writer_.send();
    while (!stopping_ && !writer_.queue().flush(10ms)) {
    }
    capture_->close(diagnostics_);
  }

  void conclude(double /*seconds*/, Report& report) const override {
    report.print(fmt::format("Replay complete: queued={} too_long={} unusable={}", queued_,
                             too_long_, unusable_));
    report.extras.insert(report.extras.end(), {{"replay/queued", queued_},
                                               {"replay/too_long", too_long_},
                                               {"replay/unusable", unusable_}});
    for (const std::string& warning : diagnostics_.warnings()) report.warn(warning);
    if (too_long_ != 0)
      report.warn(
          fmt::format("{} packets were longer than the {} bytes that the send queue takes; raise "
                      "its region's buf_size",
                      too_long_, longest_));
    if (unusable_ != 0)
      report.warn(
          fmt::format("{} packets were not whole UDP datagrams, and were left out", unusable_));
    if (const auto error = diagnostics_.error()) report.fail(*error);
  }

 private:
  /// Returns false if the queue has closed.
  bool add(const PacketView& view) {
    const bool as_it_is = frames_ && view.packet.framing == Framing::ethernet;
    if (!as_it_is && !view.whole) {
      ++unusable_;
      return true;
    }
    const std::span body = as_it_is
                               ? std::span(view.header, view.packet.size)
                               : std::span(view.header + view.payload_offset, view.payload_size);
    std::array<std::byte, kMostSynthesizedHeaderBytes> headers{};
    const std::size_t before =
        frames_ && !as_it_is ? synthesize_headers(view.key, view.ipv6, 0, body, headers.data()) : 0;
    if (before + body.size() > longest_) {
      ++too_long_;
      return true;
    }

    const std::optional<std::int64_t> due_ns = schedule(view.time_ns, before + body.size());
    std::byte* buffer = stopping_ ? nullptr : writer_.add(before + body.size());
    if (buffer == nullptr) return false;
    std::copy(body.begin(), body.end(), std::copy_n(headers.data(), before, buffer));
    if (!options_.mbps)
      writer_.burst().set_time(writer_.size() - 1,
                               std::chrono::system_clock::time_point(Duration(*due_ns)));
    if (writer_.size() == 1) burst_due_ns_ = due_ns.value_or(0);
    ++queued_;
    if (writer_.is_full()) writer_.send();
    return true;
  }

  /// Returns when the packet is due, if ever, having waited until that is near.
  std::optional<std::int64_t> schedule(std::int64_t captured_ns, std::size_t bytes) {
    if (options_.mbps == 0) return std::nullopt;
    if (queued_ == 0) {
      start_ns_ = ns_since_1970() + kLead.count();
      latest_ns_ = captured_ns;
    }
    // A clock that steps back in the capture does not make the packets after it early.
    const double gap_ns = std::max(0.0, static_cast<double>(static_cast<std::int64_t>(
                                            static_cast<std::uint64_t>(captured_ns) - latest_ns_)));
    latest_ns_ = captured_ns;
    const std::size_t frame_bytes = bytes + (frames_ ? 0 : kPlainHeaderBytes);
    elapsed_ns_ += options_.mbps ? static_cast<double>(frame_bytes) * 8000 / *options_.mbps
                                 : gap_ns / options_.speed;
    // The pacer starts with the first burst, so at a set rate there is no lead to allow for.
    const std::int64_t due_ns = start_ns_ + static_cast<std::int64_t>(std::min(elapsed_ns_, 1e18)) -
                                (options_.mbps ? kLead.count() : 0);
    if (due_ns - burst_due_ns_ > kLead.count() / 4) writer_.send();
    while (!stopping_ && due_ns - ns_since_1970() > kLead.count()) std::this_thread::sleep_for(1ms);
    return due_ns;
  }

  ReplayOptions options_;
  std::unique_ptr<RxEngine> capture_;
  BurstWriter writer_;
  bool frames_;
  std::size_t longest_;
  Diagnostics diagnostics_;
  std::int64_t start_ns_ = 0;
  std::int64_t latest_ns_ = 0;
  std::int64_t burst_due_ns_ = 0;
  double elapsed_ns_ = 0;
  std::uint64_t queued_ = 0;
  std::uint64_t too_long_ = 0;
  std::uint64_t unusable_ = 0;
};

}  // namespace

void prepare_replay(const ReplayOptions& options, Config& config) {
  TxConfig& tx = sender_of(config).tx;
  tx.accurate_send = !options.mbps;
  if (options.mbps) tx.queues[0].pacing_mbps = *options.mbps;
}

std::unique_ptr<StreamTask> make_replay(const ReplayOptions& options, Stream& stream) {
  return std::make_unique<Replay>(options, stream, sender_of(stream.config()));
}

}  // namespace gpuwire::detail
