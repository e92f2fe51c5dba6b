#include <numeric>

#include "support/files.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

const std::string kStage = "interfaces.0.rx.reorder_configs.0.";

class Readers : public testing::Test {
 protected:
  Config config(std::vector<std::string> keys = {}, const std::string& kind = "host") const {
    keys.push_back("publish=" + name_);
    keys.emplace_back(kind == "host" ? "reorder_type=cpu" : "reorder_type=gpu");
    for (std::string& key : keys) key.insert(0, kStage);
    keys.insert(keys.end(),
                {"memory_regions.batches.num_bufs=8", "memory_regions.batches.kind=" + kind,
                 kind == "host" ? "memory_regions.packets.kind=host"
                                : "memory_regions.packets.kind=host_pinned"});
    return loopback_config(keys);
  }

  static std::vector<std::uint32_t> counters(std::uint32_t first_batch, std::uint32_t batches) {
    std::vector<std::uint32_t> all(std::size_t{4} * batches);
    std::iota(all.begin(), all.end(), 4 * first_batch);
    return all;
  }

  static void send_counted(Stream& stream, const std::vector<std::uint32_t>& counters) {
    for (const std::uint32_t counter : counters) send(stream.tx("port"), {frame(counted(counter))});
  }

  static std::vector<Delivered> read_all(Reader& reader) {
    std::vector<Delivered> batches;
    for (const Batch& batch : reader.batches()) batches.push_back(copy_of(batch));
    return batches;
  }

  void expect_all_to_get_every_batch(const std::string& kind) const {
    Stream stream(config({}, kind));
    std::vector<std::future<std::vector<Delivered>>> readers(3);
    for (auto& each : readers)
      each = std::async(std::launch::async,
                        [reader = Reader(name_)]() mutable { return read_all(reader); });
    EXPECT_FALSE(stream.reorder("samples").next(0s));
    auto own = std::async(std::launch::async, [&] { return collect(stream.reorder("samples")); });
    std::vector<std::uint32_t> sent = counters(0, 100);
    sent.erase(sent.begin() + 21);
    send_counted(stream, sent);
    stream.stop();
    const std::vector<Delivered> expected = expected_for(sent).batches;
    EXPECT_EQ(own.get(), expected);
    for (auto& each : readers) EXPECT_EQ(each.get(), expected);
  }

  void expect_overlap(const std::string& kind) const {
    Stream stream(config({"overlap=40"}, kind));
    Reader reader(name_);
    send_counted(stream, counters(0, 4));
    stream.stop();
    Bytes samples(40);
    for (const Batch& batch : reader.batches()) {
      const Bytes own = copy_of(batch).data;
      samples.insert(samples.end(), own.begin(), own.end());
      Bytes overlapped(batch.overlapped_shape().back());
      copy_memory(overlapped.data(), batch.overlapped(), overlapped.size(), batch.memory());
      EXPECT_EQ(overlapped, Bytes(samples.end() - 72, samples.end()));
      EXPECT_EQ(batch.has_whole_overlap(), batch.id() >= 2);
    }
    EXPECT_EQ(reader.counters().batches, 4U);
  }

  const std::string name_ = "reader-test-" + std::to_string(getpid());
};

TEST_F(Readers, AllGetEveryBatch) {
  expect_all_to_get_every_batch("host");
}

TEST_F(Readers, AllGetEveryBatchFromAGpu) {
  SKIP_WITHOUT_GPU();
  expect_all_to_get_every_batch("device");
}

TEST_F(Readers, AnOverlapMayBeLongerThanABatch) {
  expect_overlap("host");
}

TEST_F(Readers, AnOverlapMayBeLongerThanABatchOnAGpu) {
  SKIP_WITHOUT_GPU();
  expect_overlap("device");
}

TEST_F(Readers, ABatchOutlivesItsReaderAndItsStream) {
  std::optional<Batch> kept;
  {
    Stream stream(config());
    Reader reader(name_);
    send_counted(stream, counters(0, 1));
    kept = reader.next(kMaxWait);
  }
  EXPECT_EQ(copy_of(kept.value()), expected_for(counters(0, 1)).batches.at(0));
}

TEST_F(Readers, ANameHasOnePublisherAtATime) {
  EXPECT_THROW(Reader{name_}, Error);
  {
    const Stream first(config());
    EXPECT_THROW(Stream{config()}, Error);
  }
  const Stream second(config());
  EXPECT_FALSE(Reader(name_).ended());
}

TEST_F(Readers, ATriggerSavesTheHistory) {
  const Scratch scratch;
  Stream stream(config({"history_batches=5"}));
  Reorder& stage = stream.reorder("samples");
  EXPECT_FALSE(stage.next(0s));
  Bytes last_five;
  for (std::uint32_t number = 0; number < 20; ++number) {
    send_counted(stream, counters(number, 1));
    const Bytes data = copy_of(stage.next(kMaxWait).value()).data;
    if (number >= 15) last_five.insert(last_five.end(), data.begin(), data.end());
  }
  EXPECT_EQ(trigger(stage.published_name(), scratch.path("burst.raw"), {.last = 1h}).get().records,
            5U);
  EXPECT_EQ(read_bytes(scratch.path("burst.raw")), last_five);
}

}  // namespace
}  // namespace gpuwire::test
