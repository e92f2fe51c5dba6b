#include "bench/raw_lat/packet_timing.h"

#include <fmt/core.h>

#include "base/diagnostics.h"
#include "base/thread.h"
#include "bench/common/loopback_socket.h"
#include "config/derived.h"
#include "measure/interrupt.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kMostTimeoutsInARow = 10;
/// Lets the receiver get back to polling before the next packet.
constexpr Duration kRest = 5us;

void send_all(const Traffic& traffic, const PacketPath& path, const RawLatOptions& options,
              const Arrived& arrived, std::atomic<bool>& full, Intervals& times) {
  std::vector<std::byte> packet(traffic.packet_size());
  const std::span<const std::byte> payload = std::span(packet).last(traffic.section().payload_size);
  std::uint32_t silent = 0;
  for (std::uint32_t i = 0;
       i < options.warmup_iters + options.iters && !interrupted() && silent < kMostTimeoutsInARow;
       ++i) {
    traffic.write(i, packet.data());
    for (const TimePoint rested = deadline_after(kRest); Clock::now() < rested;) {
    }
    const auto [before, after] = path.send(packet);
    // Other traffic, and packets that have timed out, have another length or counter.
    const auto is_ours = [&] {
      return arrived.payload.size() == payload.size() && load_be32(arrived.payload.data()) == i;
    };
    const TimePoint deadline = deadline_after(from_seconds(options.timeout_us * 1e-6));
    bool came = false;
    while (!came && Clock::now() < deadline) {
      if (!full) {
        std::this_thread::yield();
      } else if (!(came = is_ours())) {
        full = false;
      }
    }
    silent = came ? 0 : silent + 1;
    if (!came) {
      ++times.timeouts;
      continue;
    }
    if (!std::equal(payload.begin(), payload.end(), arrived.payload.begin())) {
      throw Error(Layer::measurement,
                  fmt::format("packet {} arrived with other bytes than were sent", i),
                  "Check the path between the two queues.");
    }
    if (i >= options.warmup_iters) {
      const auto us = [](std::int64_t ns) { return static_cast<double>(ns) / 1000; };
      times.send.push_back(us(after - before));
      times.to_stamp.push_back(us(arrived.stamp.ns - before));
      times.from_stamp.push_back(us(arrived.time_ns - arrived.stamp.ns));
      times.total.push_back(us(arrived.time_ns - before));
      times.clock = arrived.stamp.source;
    }
    full = false;
  }
}

}  // namespace

Intervals time_packets(const Traffic& traffic, const PacketPath& path,
                       const RawLatOptions& options) {
  Intervals times;
  for (auto* list : {&times.send, &times.to_stamp, &times.from_stamp, &times.total})
    list->reserve(options.iters);
  Arrived arrived;
  arrived.payload.reserve(kMaxPacketSize);
  std::atomic<bool> full{false};  // Says whose turn it is with `arrived`.
  const std::vector<int> cores = allowed_cores();
  Diagnostics diagnostics;
  const std::jthread receiver =
      start_thread("gw-lat-rx", cores[cores.size() / 2], [&](const std::stop_token& stop) {
        diagnostics.guard([&] {
          while (!stop.stop_requested()) {
            if (full) std::this_thread::yield();
            if (!full && path.poll(arrived)) full = true;
          }
        });
      });
  start_thread("gw-lat-tx", cores[0], [&] {
    diagnostics.guard([&] { send_all(traffic, path, options, arrived, full, times); });
  }).join();
  if (const auto error = diagnostics.error()) throw Error(*error);
  return times;
}

Intervals time_plainly(const Traffic& traffic, const RawLatOptions& options) {
  const LoopbackSocket from;
  const LoopbackSocket to;
  std::vector<std::byte> buffer(kMaxPacketSize);
  const auto send = [&](std::span<const std::byte> packet) {
    const std::int64_t before = ns_since_1970();
    sendto(from.fd.get(), packet.data(), packet.size(), 0, &to.address.any, to.address.length());
    return std::pair(before, ns_since_1970());
  };
  const auto poll = [&](Arrived& arrived) {
    const ssize_t got = recv(to.fd.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got < 0) return false;
    arrived.time_ns = ns_since_1970();
    arrived.payload.assign(buffer.begin(), buffer.begin() + got);
    return true;
  };
  return time_packets(traffic, {send, poll}, options);
}

}  // namespace gpuwire::detail
