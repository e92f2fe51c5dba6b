// Sending and receiving bursts, over software loopback.

#include <thread>

#include "memory/buffer.h"
#include "memory/gpu.h"
#include "support/captures.h"
#include "support/regions.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class BurstMemory : public testing::TestWithParam<Regions> {};

TEST_P(BurstMemory, CarriesFramesOfMixedSizesAndFillsInTheSourceAddress) {
  const Regions& regions = GetParam();
  if (regions.on_gpu()) {
    SKIP_WITHOUT_GPU();
  }
  Stream stream(burst_config(regions.overrides() +
                             std::vector<std::string>{"interfaces.tx.queues.offloads=tx_eth_src"}));
  std::vector<Bytes> payloads;
  std::vector<Bytes> frames;
  for (std::size_t i = 0; i < 200; ++i) {
    payloads.push_back(noise(i / 5 * 51, i));
    frames.push_back(frame(payloads.back()));
    if (i % 7 == 0) frames.push_back(frame({1}, {.dst_port = 9}));
  }
  send(stream.tx("port"), frames);
  stream.stop();

  const std::vector<Heard> heard = hear(stream.rx("port"));
  ASSERT_EQ(payloads_of(heard), payloads);
  Bytes last = frames.back();
  std::copy_n(Bytes{2, 0, 0, 0, 0, 1}.begin(), 6, &last[6]);
  EXPECT_EQ(heard.back().packet, last);
  EXPECT_EQ(heard.back().flow_id, 1U);
  EXPECT_EQ(stream.rx("port").counters().dropped.at("unmatched"), 29);
  EXPECT_EQ(stream.tx("port").counters().packets, 229);
}

INSTANTIATE_TEST_SUITE_P(Kinds, BurstMemory,
                         testing::Values(Regions{"HostToHuge", "host", "huge"},
                                         Regions{"GpuFromHost", "host", "device"},
                                         Regions{"GpuToGpu", "device", "device"},
                                         Regions{"GpuToHost", "device", "host"},
                                         Regions{"GpuPinned", "host_pinned", "host_pinned"}),
                         testing::PrintToStringParamName());

TEST(Bursts, StageALongBurstToAGpuInPieces) {
  SKIP_WITHOUT_GPU();
  Stream stream(burst_config(
      {"memory_regions.packets={name: packets, kind: device, num_bufs: 8000, buf_size: 2048}",
       "interfaces.rx.queues.batch_size=4000", "interfaces.rx.queues.timeout_us=0"}));
  const std::vector<Bytes> frames = counted_frames(count_up(0, 4000), 1999);
  send(stream.tx("port"), frames);
  const std::vector<Heard> heard = hear(stream.rx("port"), frames.size());
  ASSERT_EQ(heard.size(), frames.size());
  for (std::size_t i = 0; i < frames.size(); ++i) ASSERT_EQ(heard[i].packet, frames[i]) << i;
  EXPECT_THAT(stream.substitutions(), Contains(HasSubstr("staged through pinned memory")));
}

TEST(Bursts, AreFilledAndReadInTheOrderOfAGpuStream) {
  SKIP_WITHOUT_GPU();
  constexpr std::size_t kPackets = 20;
  constexpr std::size_t kSize = 54;
  const detail::Buffer sources(kPackets * kSize, {MemoryKind::host_pinned});
  const detail::Buffer copies(kPackets * kSize, {MemoryKind::host_pinned});
  const detail::Buffer ballast(std::size_t{32} << 20, {MemoryKind::device});
  const detail::Buffer ballast_source(ballast.size(), {MemoryKind::host_pinned});
  const detail::GpuScope scope(0);
  std::array<detail::GpuStream, 2> streams;
  // Each copy waits behind a long one, so the host is always ahead of the GPU.
  const auto copy_late = [&](void* to, const void* from, CudaStream on) {
    detail::cuda::copy(ballast.data(), ballast_source.data(), ballast.size(), on);
    detail::cuda::copy(to, from, kSize, on);
  };
  Stream stream(
      burst_config({"memory_regions.sent.kind=device", "memory_regions.packets.kind=device",
                    "memory_regions.packets.num_bufs=2", "interfaces.rx.queues.batch_size=1"}));
  for (std::uint32_t i = 0; i < kPackets; ++i) {
    std::copy_n(address_of(frame(counted(i))), kSize, sources.data() + i * kSize);
    TxBurst out = stream.tx("port").acquire(kMaxWait).value();
    copy_late(out.append(kSize), sources.data() + i * kSize, streams[0].get());
    ASSERT_TRUE(stream.tx("port").send(std::move(out), streams[0].get()));
    const Burst in = stream.rx("port").next(kMaxWait, streams[1].get()).value();
    for (int repeat = 0; repeat < 4; ++repeat)
      copy_late(copies.data() + i * kSize, in.packets()[0].data, streams[1].get());
  }
  streams[1].synchronize();
  EXPECT_EQ(bytes_of(copies.as<std::byte>()), bytes_of(sources.as<std::byte>()));
}

TEST(Bursts, WaitToBeFullWithoutATimeoutAndAreFlushedByStop) {
  Stream stream(burst_config({"interfaces.rx.queues.timeout_us=0"}));
  RxQueue& queue = stream.rx("port");
  send(stream.tx("port"), counted_frames(count_up(0, 20)));
  const Burst full = queue.next(kMaxWait).value();
  EXPECT_EQ(full.size(), 16);
  EXPECT_EQ(full.bytes(), 16 * 54);
  EXPECT_FALSE(queue.next(30ms));
  stream.stop();
  EXPECT_FALSE(queue.ended());
  EXPECT_EQ(queue.next(0s).value().size(), 4);
  EXPECT_TRUE(queue.ended());
  EXPECT_FALSE(stream.tx("port").acquire(kMaxWait));
}

TEST(Bursts, GoToTheirFlowsQueueOrElseTheFirst) {
  Stream stream(burst_config({"interfaces.rx.flow_isolation=false",
                              "interfaces.rx.queues=[{id: 5, memory_regions: packets}, {id: 0, "
                              "memory_regions: packets}]"}));
  send(stream.tx("port"), {frame({1}), frame({2}, {.dst_port = 9}), frame({3})});
  stream.stop();
  EXPECT_THAT(payloads_of(hear(stream.rx("port", 0))), ElementsAre(Bytes{1}, Bytes{3}));
  const std::vector<Heard> rest = hear(stream.rx("port", 5));
  EXPECT_THAT(payloads_of(rest), ElementsAre(Bytes{2}));
  EXPECT_EQ(rest.at(0).flow_id, std::nullopt);
}

TEST(Bursts, CountPacketsThatAreTooLongForTheRegion) {
  Stream stream(burst_config({"memory_regions.packets.buf_size=50"}));
  send(stream.tx("port"), {frame(Bytes(8)), frame(Bytes(9))});
  stream.stop();
  EXPECT_EQ(hear(stream.rx("port")).size(), 1);
  EXPECT_EQ(stream.rx("port").counters().dropped.at("oversize"), 1);
  EXPECT_THAT(stream.warnings(), Contains(HasSubstr("up to 51 bytes")));
}

TEST(Bursts, AreAllAccountedForWhenTheApplicationStallsAndTheStreamStops) {
  Stream stream(burst_config({"memory_regions.packets.num_bufs=32"}));
  TxQueue& queue = stream.tx("port");
  const Bytes bytes = frame({1});
  std::uint64_t queued = 0;
  while (auto burst = queue.acquire(50ms)) {
    while (std::byte* buffer = burst->append(bytes.size()))
      std::copy_n(address_of(bytes), bytes.size(), buffer);
    queued += burst->size();
    queue.send(std::move(*burst));
  }
  stream.stop();
  const RxCounters seen = stream.rx("port").counters();
  EXPECT_GT(seen.dropped.at("no_buffer"), 0);
  EXPECT_EQ(seen.packets + seen.dropped.at("no_buffer") + queue.counters().unsent, queued);
}

TEST(Bursts, OutliveTheirStreamAndBelongToOneQueue) {
  std::optional<Burst> kept;
  Stream other(burst_config());
  {
    Stream stream(burst_config());
    send(stream.tx("port"), {frame({7})});
    kept = stream.rx("port").next(kMaxWait);
    TxBurst foreign = stream.tx("port").acquire(kMaxWait).value();
    EXPECT_EQ(foreign.append(2049), nullptr);
    EXPECT_FALSE(other.tx("port").send(std::move(foreign)));
  }
  EXPECT_THAT(bytes_of(kept.value().payload(0)), ElementsAre(7));
  EXPECT_EQ(other.rx("port").counters().packets, 0);
}

TEST(Bursts, NeverLeaveFasterThanThePacingAllows) {
  Stream stream(burst_config({"interfaces.tx.queues.pacing_mbps=8"}), {.direction = Direction::tx});
  const auto start = std::chrono::steady_clock::now();
  send(stream.tx("port"), std::vector(100, frame(Bytes(958))));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 100ms);
}

}  // namespace
}  // namespace gpuwire::test
