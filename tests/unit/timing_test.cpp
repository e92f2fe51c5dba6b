// Timed sending, timestamps and direct polling. These check order, and never speed.

#include <filesystem>

#include "base/clock.h"
#include "support/captures.h"
#include "support/files.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::ns_since_1970;

void send_at(TxQueue& queue, const std::vector<std::chrono::system_clock::time_point>& times) {
  TxBurst burst = queue.acquire(kMaxWait).value();
  const Bytes packet = frame(counted(0));
  for (const auto time : times) {
    std::copy_n(address_of(packet), packet.size(), burst.append(packet.size()));
    burst.set_time(burst.size() - 1, time);
  }
  ASSERT_TRUE(queue.send(std::move(burst)));
}

TEST(AccurateSend, NoPacketLeavesBeforeItsTime) {
  Stream stream(burst_config({"interfaces.tx.accurate_send=true"}));
  const auto now = std::chrono::system_clock::now();
  const std::vector times{now - 1s, now + 30ms, now + 31ms, now + 90ms};
  send_at(stream.tx("port"), times);
  const std::vector<Heard> heard = hear(stream.rx("port"), times.size());
  ASSERT_EQ(heard.size(), times.size());
  for (std::size_t i = 0; i < times.size(); ++i)
    EXPECT_GE(heard[i].timestamp.ns, times[i].time_since_epoch() / 1ns);
}

TEST(AccurateSend, StoppingCountsWhatIsNotDueAsUnsent) {
  Stream stream(burst_config({"interfaces.tx.accurate_send=true"}));
  const auto now = std::chrono::system_clock::now();
  send_at(stream.tx("port"), {now, now + 24h});
  stream.stop();
  EXPECT_EQ(stream.tx("port").counters().packets, 1);
  EXPECT_EQ(stream.tx("port").counters().unsent, 1);
}

TEST(Timestamps, SayWhoTookThem) {
  for (const bool asked : {false, true}) {
    const std::uint16_t port = free_port();
    Config config = burst_config(as_udp_server("127.0.0.1", port));
    config.interfaces[0].rx.hardware_timestamps = asked;
    Stream stream(config);
    const std::int64_t before = ns_since_1970();
    Timestamp stamp;
    // Linux takes a moment to start stamping.
    ASSERT_TRUE(eventually([&] {
      Peer().send(port, counted(0));
      stamp = hear(stream.rx("port"), 1).at(0).timestamp;
      return stamp.source == stream.time_source("port");
    }));
    EXPECT_EQ(stamp.source, asked ? TimeSource::kernel : TimeSource::worker);
    EXPECT_THAT(stamp.ns, AllOf(testing::Ge(before), testing::Le(ns_since_1970())));
    EXPECT_EQ(
        testing::Value(stream.substitutions(), Contains(HasSubstr("timestamps by the kernel"))),
        asked);
  }
}

std::size_t count_workers() {
  std::size_t workers = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task"))
    workers += read_text(task.path() / "comm").starts_with("gw-") ? 1 : 0;
  return workers;
}

Config direct(Config config) {
  for (auto* queues : {&config.interfaces[0].rx.queues, &config.interfaces[0].tx.queues})
    (*queues)[0] = {.memory_regions = (*queues)[0].memory_regions, .poll_mode = PollMode::direct};
  return config;
}

TEST(DirectPolling, NeedsNoWorkerAndTakesAllThatWaits) {
  const std::uint16_t port = free_port();
  Stream stream(direct(burst_config(as_udp_server("127.0.0.1", port))));
  EXPECT_TRUE(eventually([] { return count_workers() == 0; }));
  EXPECT_FALSE(stream.rx("port").next(0s));
  const Peer peer;
  for (std::uint32_t i = 0; i < 3; ++i) peer.send(port, counted(i));
  EXPECT_THAT(payloads_of(hear(stream.rx("port"), 3)),
              ElementsAre(counted(0), counted(1), counted(2)));

  EXPECT_EQ(stream.tx("port").acquire(0s).value().capacity(), 1);
  send(stream.tx("port"), {counted(9)});
  EXPECT_EQ(peer.receive(), counted(9));

  peer.send(port, counted(3));
  stream.stop();
  EXPECT_THAT(payloads_of(hear(stream.rx("port"))), ElementsAre(counted(3)));
}

TEST(DirectPolling, SaysWhenAWorkerHasToStandIn) {
  Config config = direct(burst_config());
  config.interfaces[0].rx.queues.push_back({.id = 1, .memory_regions = {"packets"}});
  Stream stream(config);
  EXPECT_THAT(stream.substitutions(),
              ElementsAre(HasSubstr("a worker receives for poll_mode: direct")));
  send(stream.tx("port"), counted_frames({1}));
  EXPECT_THAT(payloads_of(hear(stream.rx("port"), 1)), ElementsAre(counted(1)));
}

TEST(DirectPolling, WorksOnLoopbackFromOneThread) {
  Stream stream(direct(burst_config()));
  for (std::uint32_t i = 0; i < 2000; ++i) {
    send(stream.tx("port"), counted_frames({i}));
    ASSERT_THAT(payloads_of(hear(stream.rx("port"), 1)), ElementsAre(counted(i)));
  }
}

}  // namespace
}  // namespace gpuwire::test
