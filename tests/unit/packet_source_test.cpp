// Sources of the application's own, and several queues into one stage.

#include <cstring>
#include <mutex>
#include <random>

#include "memory/buffer.h"
#include "memory/gpu.h"
#include "support/captures.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// Hands out a list of frames from a few buffers, and overwrites each buffer as soon as it is back.
class ListSource final : public PacketSource {
 public:
  static constexpr std::size_t kBuffers = 512;
  static constexpr std::size_t kStride = 2048;

  ListSource(std::vector<Bytes> frames, MemoryKind kind, std::uint32_t split = 46)
      : frames_(std::move(frames)),
        kind_(kind),
        split_(split),
        heads_(kBuffers * kStride, {kind == MemoryKind::device ? MemoryKind::host_pinned : kind}),
        bodies_(kBuffers * kStride, {kind}) {}

  SourceTraits traits() const override {
    return {.memory = kind_, .header_bytes = split_, .buffers = kBuffers, .lossless = lossless};
  }
  std::size_t poll(std::span<SourcePacket> packets) override {
    std::this_thread::sleep_for(delay);
    std::size_t count = 0;
    for (; count < packets.size() && polled < std::min(frames_.size(), limit.load());
         ++count, ++polled) {
      EXPECT_LT(polled - released, kBuffers);
      const Bytes& frame = frames_[polled];
      const std::size_t at = polled % kBuffers * kStride;
      const std::size_t in_head =
          kind_ == MemoryKind::device ? std::min<std::size_t>(split_, frame.size()) : frame.size();
      std::memcpy(heads_.data() + at, frame.data(), in_head);
      copy_memory(bodies_.data() + at, frame.data() + in_head, frame.size() - in_head, kind_);
      packets[count] = {heads_.data() + at, bodies_.data() + at,
                        static_cast<std::uint32_t>(frame.size())};
    }
    return count;
  }
  void release(std::size_t count) noexcept override {
    for (; count != 0; --count)
      std::memset(heads_.data() + released++ % kBuffers * kStride, 0xee, kStride);
  }
  bool ended() const override { return polled == frames_.size() && ends; }

  bool lossless = true;
  bool ends = true;
  std::chrono::microseconds delay{0};
  std::atomic<std::size_t> limit{SIZE_MAX};
  std::atomic<std::size_t> polled{0};
  std::atomic<std::size_t> released{0};

 private:
  std::vector<Bytes> frames_;
  MemoryKind kind_;
  std::uint32_t split_;
  detail::Buffer heads_;
  detail::Buffer bodies_;
};

class Sources : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (kind() != MemoryKind::host) SKIP_WITHOUT_GPU();
  }
  static MemoryKind kind() {
    return loopback_config({std::string("memory_regions.packets.kind=") + GetParam()})
        .memory_regions[1]
        .kind;
  }

  ListSource& add(const std::vector<std::uint32_t>& counters, std::uint32_t split = 46) {
    return *sources_.emplace_back(
        std::make_shared<ListSource>(counted_frames(counters), kind(), split));
  }
  Stream start(const std::string& queue_keys = ", timeout_us: 20000000",
               const std::vector<std::string>& more = {}) const {
    std::vector<std::string> overrides = with_queues(sources_.size(), queue_keys) + more;
    overrides.push_back(std::string("memory_regions.packets.kind=") + GetParam());
    if (kind() != MemoryKind::host) overrides.emplace_back("memory_regions.batches.kind=device");
    return Stream(loopback_config(overrides),
                  {.sources = {{"port", {sources_.begin(), sources_.end()}}}});
  }

  std::vector<std::shared_ptr<ListSource>> sources_;
};

TEST_P(Sources, OneGivesTheBatchesOfTheReferenceAndGetsEveryBufferBack) {
  std::vector<std::uint32_t> counters;
  std::mt19937 random(1);
  for (std::uint32_t i = 0; i < 3000; ++i)
    counters.insert(counters.end(), random() % 20 < 2 ? random() % 3 : 1, i ^ 1);
  // With the longer head, the stage cannot read the samples in place.
  for (const std::uint32_t split : {46, 50}) {
    sources_.clear();
    const ListSource& source = add(counters, split);
    {
      Stream stream = start();
      const Expected expected = expected_for(counters);
      EXPECT_EQ(collect(stream.reorder("samples")), expected.batches);
      EXPECT_EQ(stream.engine("port"), "user");
      EXPECT_EQ(stream.rx("port").counters().packets, counters.size());
    }
    EXPECT_EQ(source.released, counters.size());
  }
}

TEST_P(Sources, SeveralGiveTheBatchesOfOneHoweverTheirThreadsRun) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::vector<std::uint32_t>> lists(2 + seed % 3);
    std::vector<std::uint32_t> all;
    const std::uint32_t run = std::array{1, 3, 64, 200}[seed % 4];
    for (std::uint32_t i = 0; i < 1500; ++i) {
      const bool is_in_outage = seed % 2 == 1 && i >= 700 && i < 900;
      if (is_in_outage || (seed > 3 && random() % 50 == 0)) continue;
      lists[(i / run + seed) % lists.size()].push_back(all.emplace_back(i));
    }
    sources_.clear();
    for (const auto& list : lists) add(list).delay = std::chrono::microseconds(random() % 3 * 500);
    Stream stream = start();
    EXPECT_EQ(collect(stream.reorder("samples")), expected_for(all).batches) << seed;
    EXPECT_EQ(stream.reorder("samples").counters().placed, all.size()) << seed;
    for (int queue = 0; const auto& list : lists)
      EXPECT_EQ(stream.rx("port", queue++).counters().packets, list.size());
  }
}

TEST_P(Sources, AQuietOneHoldsTheOthersUpOnlyForTheTimeoutAndItsBacklogIsLate) {
  std::vector<std::uint32_t> even;
  std::vector<std::uint32_t> odd;
  for (std::uint32_t i = 0; i < 800; ++i) (i % 2 == 0 ? even : odd).push_back(i);
  add(even).ends = false;
  add(odd).limit = 10;
  Stream stream = start(", timeout_us: 1000000");
  Reorder& stage = stream.reorder("samples");
  EXPECT_EQ(collect(stage, 190).size(), 190);
  sources_[1]->limit = 300;
  ASSERT_TRUE(eventually([&] { return stream.rx("port", 1).counters().packets == 300; }));
  stream.stop();
  EXPECT_EQ(stage.counters().late, 290);
  EXPECT_EQ(stage.counters().received, 700);
  EXPECT_EQ(stage.counters().resyncs, 0);
}

TEST_P(Sources, TwoCopiesOfAStreamFillEachOthersGapsAndAStrayCostsOnlyItself) {
  std::array<std::vector<std::uint32_t>, 2> copies;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    if (i % 10 != 3) copies[0].push_back(i);
    if (i % 10 != 7) copies[1].push_back(i);
    if (i == 500) copies[1].push_back(900000);
  }
  for (const auto& copy : copies) add(copy);
  Stream stream = start();
  EXPECT_EQ(collect(stream.reorder("samples")), expected_for(count_up(0, 1000)).batches);
  EXPECT_EQ(stream.reorder("samples").counters().received, 1801);
}

TEST_P(Sources, AStalledConsumerGivesCountedOverrunsOnceTheSourcesBuffersAreFull) {
  ListSource& source = add(count_up(0, 2000));
  source.lossless = false;
  Stream stream = start();
  ASSERT_TRUE(eventually([&] { return source.polled == 2000; }));
  collect(stream.reorder("samples"));
  const ReorderCounters seen = stream.reorder("samples").counters();
  EXPECT_GT(seen.overrun, 0);
  EXPECT_GT(seen.placed, 64 * 4);
  EXPECT_EQ(seen.placed + seen.overrun, 2000);
}

TEST_P(Sources, FeedBurstsToo) {
  add(count_up(0, 2000));
  Stream stream = start("", {"interfaces.rx.reorder_configs=[]"});
  EXPECT_TRUE(packets_of(hear(stream.rx("port"))) == counted_frames(count_up(0, 2000)));
}

TEST_P(Sources, AreRefusedUnlessEachQueueHasOne) {
  add({});
  const StreamOptions options{.sources = {{"port", {sources_[0]}}}};
  EXPECT_THAT(error_of([&] { Stream(loopback_config(with_queues(2)), options); }),
              HasSubstr("has 1 sources for 2 receive queues"));
  EXPECT_THAT(error_of([&] { Stream(loopback_config(), options); }), HasSubstr("cannot send"));
  EXPECT_THAT(error_of([&] { Stream(loopback_config(), {.sources = {{"prot", {}}}}); }),
              HasSubstr("no interface named 'prot'"));
}

INSTANTIATE_TEST_SUITE_P(In, Sources, testing::Values("host", "host_pinned", "device"),
                         [](const auto& kind) {
                           return (std::array{"Host", "GpuPinned", "Gpu"}[kind.index]);
                         });

TEST(OneUdpFlow, IsSpreadOverTheQueuesByItsCounter) {
  const std::uint16_t port = free_port();
  Stream stream(loopback_config(as_udp_server("127.0.0.1", port) +
                                with_queues(3, ", timeout_us: 20000000") +
                                std::vector<std::string>{"memory_regions.batches.num_bufs=256"}));
  const Peer peer;
  for (const std::uint32_t counter : count_up(0, 768)) peer.send(port, counted(counter));
  stream.stop();
  EXPECT_EQ(collect(stream.reorder("samples")), expected_for(count_up(0, 768)).batches);
  for (int queue = 0; queue < 3; ++queue)
    EXPECT_EQ(stream.rx("port", queue).counters().packets, 256);
}

}  // namespace
}  // namespace gpuwire::test
