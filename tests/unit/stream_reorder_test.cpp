// Reorder stages inside a running stream.

#include <future>
#include <thread>

#include "memory/buffer.h"
#include "memory/gpu.h"
#include "support/captures.h"
#include "support/files.h"
#include "support/regions.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class StreamReorder : public testing::TestWithParam<Regions> {
 protected:
  static bool on_gpu() { return GetParam().on_gpu(); }

  void SetUp() override {
    if (on_gpu()) {
      SKIP_WITHOUT_GPU();
    }
  }

  static Stream start(const std::vector<std::string>& overrides) {
    const Regions& regions = GetParam();
    return Stream(loopback_config(
        regions.overrides() +
        std::vector<std::string>{std::string("interfaces.rx.reorder_configs.reorder_type=") +
                                 (on_gpu() ? "gpu" : "cpu")} +
        overrides));
  }
};

TEST_P(StreamReorder, OrdersAndConvertsADamagedStream) {
  std::vector<std::uint32_t> counters = count_up(3, 900);
  for (std::size_t i = 0; i + 3 < counters.size(); i += 5) std::swap(counters[i], counters[i + 3]);
  std::erase_if(counters, [](std::uint32_t counter) { return counter % 97 == 0; });
  counters.insert(counters.begin() + 400, 7000000);
  counters.insert(counters.begin(), counters.front());
  Stream stream =
      start({"memory_regions.batches.num_bufs=256",
             "interfaces.rx.reorder_configs.data_types={input_type: int12, output_type: bf16}"});
  send(stream.tx("port"), counted_frames(counters, 999));
  stream.stop();

  Reorder& stage = stream.reorder("samples");
  const Expected expected =
      expected_for(counters, 999, DataTypes{SampleType::int12, SampleType::bf16});
  EXPECT_EQ(collect(stage), expected.batches);
  EXPECT_EQ(stage.counters(), expected.counters);
  EXPECT_EQ(stage.backend(), on_gpu() ? "gpu" : "cpu");
  EXPECT_EQ(stream.rx("port").counters().packets, counters.size());
  EXPECT_TRUE(stage.ended());
}

TEST_P(StreamReorder, DeliversAPartialBatchAfterTheTimeoutAndCountsTheRestLate) {
  Stream stream = start({"interfaces.rx.queues.timeout_us=30000"});
  Reorder& stage = stream.reorder("samples");
  const auto start = std::chrono::steady_clock::now();
  send(stream.tx("port"), counted_frames({0, 2}));
  EXPECT_THAT(collect(stage, 1).at(0).present, ElementsAre(1, 0, 1, 0));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 30ms);
  send(stream.tx("port"), counted_frames({1, 3, 4, 5, 6, 7}));
  EXPECT_THAT(collect(stage, 1).at(0).present, ElementsAre(1, 1, 1, 1));
  stream.stop();
  EXPECT_EQ(stage.counters(),
            (ReorderCounters{.received = 8, .placed = 6, .late = 2, .missing = 2, .batches = 2}));
}

TEST_P(StreamReorder, CountsOverrunsAndLeavesHeldBatchesAlone) {
  Stream stream = start({"memory_regions.batches.num_bufs=4"});
  send(stream.tx("port"), counted_frames(count_up(0, 100)));
  stream.stop();
  EXPECT_EQ(stream.reorder("samples").counters().overrun, 84);
  EXPECT_EQ(collect(stream.reorder("samples")), expected_for(count_up(0, 16)).batches);
}

TEST_P(StreamReorder, ServesAStageOnASecondQueueBesideBursts) {
  Stream stream = start({"interfaces.rx.flow_isolation=false",
                         "interfaces.rx.queues=[{id: 5, memory_regions: packets}, {id: 0, "
                         "memory_regions: packets}]"});
  std::vector<Bytes> frames = counted_frames(count_up(0, 10));
  frames.insert(frames.begin() + 5, frame({9}, {.dst_port = 9}));
  send(stream.tx("port"), frames);
  std::vector<Delivered> batches = collect(stream.reorder("samples"), 2);
  stream.stop();
  batches.push_back(collect(stream.reorder("samples")).at(0));
  EXPECT_EQ(batches, expected_for(count_up(0, 10)).batches);
  EXPECT_THAT(payloads_of(hear(stream.rx("port", 5))), ElementsAre(Bytes{9}));
}

TEST(StreamCounters, HaveEveryQueueAndStage) {
  Stream stream(loopback_config());
  send(stream.tx("port"), counted_frames({0, 1, 1, 3}));
  stream.stop();
  std::map<std::string, std::uint64_t> values;
  for (const CounterSample& sample : stream.counters()) {
    EXPECT_EQ(sample.labels.at("interface"), "port");
    values[sample.name + (sample.labels.contains("stage") ? "/" + sample.labels.at("stage")
                                                          : "")] += sample.value;
  }
  EXPECT_THAT(values, testing::IsSupersetOf(
                          std::map<std::string, std::uint64_t>{{"tx_packets", 4},
                                                               {"rx_packets", 4},
                                                               {"rx_dropped", 0},
                                                               {"reorder_duplicate/samples", 1},
                                                               {"reorder_missing/samples", 1}}));
}

INSTANTIATE_TEST_SUITE_P(Kinds, StreamReorder,
                         testing::Values(Regions{"Cpu", "host", "host", "host"},
                                         Regions{"GpuWithHostRegions", "host", "host", "host"},
                                         Regions{"GpuFromPinned", "host", "host_pinned", "device"},
                                         Regions{"GpuStaged", "host", "device", "device"},
                                         Regions{"GpuThroughout", "device", "device", "device"}),
                         testing::PrintToStringParamName());

TEST(GpuConsumer, KeepsABufferUntilItsStreamHasPassedTheRelease) {
  SKIP_WITHOUT_GPU();
  constexpr std::size_t kBatches = 50;
  constexpr std::size_t kBatchBytes = 4000;
  const Scratch scratch;
  const std::vector<std::uint32_t> counters = count_up(0, 4 * kBatches);
  const detail::Buffer copies(kBatches * kBatchBytes, {MemoryKind::host_pinned});
  const detail::Buffer ballast(std::size_t{32} << 20, {MemoryKind::device});
  const detail::Buffer ballast_source(ballast.size(), {MemoryKind::host_pinned});
  const detail::GpuScope scope(0);
  detail::GpuStream consumer;
  Stream stream(
      loopback_config({"memory_regions.batches.kind=device", "memory_regions.batches.num_bufs=3"}),
      {.pcap = scratch.write("c.pcap", capture_of(counted_frames(counters, 1000)))});

  // The consumer's stream lags far behind the host, which lets go of each batch at once.
  for (std::size_t i = 0; i < kBatches; ++i) {
    const Batch batch = stream.reorder("samples").next(kMaxWait, consumer.get()).value();
    detail::cuda::copy(ballast.data(), ballast_source.data(), ballast.size(), consumer.get());
    detail::cuda::copy(copies.data() + i * kBatchBytes, batch.data(), kBatchBytes, consumer.get());
  }
  consumer.synchronize();
  for (std::size_t i = 0; const Delivered& expected : expected_for(counters, 1000).batches) {
    ASSERT_EQ(bytes_of({copies.data() + i++ * kBatchBytes, kBatchBytes}), expected.data)
        << expected;
  }
}

TEST(StreamReorderSizes, ExplainsABufferThatCannotHoldABatch) {
  Stream stream(loopback_config({"memory_regions.batches.buf_size=100"}));
  send(stream.tx("port"), counted_frames({0, 1}, 26));
  stream.stop();
  EXPECT_THAT(error_of([&] { throw stream.error().value(); }),
              AllOf(HasSubstr("config: "), HasSubstr("buf_size to 104")));
}

}  // namespace
}  // namespace gpuwire::test
