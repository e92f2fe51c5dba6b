// Regions whose memory is the caller's.

#include "memory/buffer.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

constexpr std::size_t kPacketRegionBytes = std::size_t{1024} * 2048;
constexpr std::size_t kBatchRegionBytes = std::size_t{64} * 32768;

RegionMemory memory_of(std::size_t bytes, MemoryKind kind = MemoryKind::host) {
  const auto buffer = std::make_shared<detail::Buffer>(bytes, detail::Placement{kind});
  return {buffer->as<std::byte>(), buffer};
}

bool lies_in(const void* data, std::span<const std::byte> memory) {
  return reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(memory.data()) <
         memory.size();
}

void expect_batches_in(MemoryKind region_kind, MemoryKind memory_kind) {
  Config config = loopback_config();
  config.memory_regions[2].kind = region_kind;
  StreamOptions options{.memory = {{"batches", memory_of(kBatchRegionBytes, memory_kind)}}};
  const std::span<std::byte> bytes = options.memory.at("batches").bytes;
  const std::weak_ptr<const void> owner = options.memory.at("batches").owner;
  std::optional<Stream> stream(std::in_place, config, std::exchange(options, {}));
  send(stream->tx("port"), {frame(counted(0)), frame(counted(2)), frame(counted(3))});
  stream->stop();
  std::optional<Batch> batch = stream->reorder("samples").next(kMaxWait);
  stream.reset();
  EXPECT_EQ(batch->data(), bytes.data());
  EXPECT_EQ(copy_of(*batch), expected_for({0, 2, 3}).batches.at(0));
  EXPECT_FALSE(owner.expired());
  batch.reset();
  EXPECT_TRUE(owner.expired());
}

TEST(SuppliedMemory, HoldsTheBatchesAndLastsUntilTheLastHasGone) {
  expect_batches_in(MemoryKind::host, MemoryKind::host);
}

TEST(SuppliedMemory, MayBeOnAGpuAndIsPinnedForOne) {
  SKIP_WITHOUT_GPU();
  expect_batches_in(MemoryKind::device, MemoryKind::device);
  expect_batches_in(MemoryKind::host_pinned, MemoryKind::host);
  expect_batches_in(MemoryKind::host_pinned, MemoryKind::host_pinned);
  EXPECT_THAT(error_of([] {
                Stream(loopback_config(),
                       {.memory = {{"batches", memory_of(kBatchRegionBytes, MemoryKind::device)}}});
              }),
              HasSubstr("is on GPU 0, and the region is on the host"));
}

TEST(SuppliedMemory, IsSharedByTheQueuesOfItsRegion) {
  const RegionMemory memory = memory_of(kPacketRegionBytes);
  Stream stream(burst_config({"interfaces.tx.queues.memory_regions=packets"}),
                {.memory = {{"packets", memory}}});
  EXPECT_TRUE(lies_in(stream.tx("port").acquire(kMaxWait)->data(), memory.bytes));
  send(stream.tx("port"), {frame(counted(7))});
  const Burst burst = stream.rx("port").next(kMaxWait).value();
  EXPECT_TRUE(lies_in(burst.packets()[0].data, memory.bytes));
  EXPECT_EQ(bytes_of(burst.payload(0)), counted(7));
}

TEST(SuppliedMemory, ThatDoesNotFitIsRefusedWithTheCause) {
  const RegionMemory memory = memory_of(kBatchRegionBytes + 16);
  const auto refusal = [](std::map<std::string, RegionMemory> given) {
    return error_of([&] { Stream(loopback_config(), {.memory = given}); });
  };
  EXPECT_THAT(refusal({{"batch", memory}}), HasSubstr("'batch', which is no region"));
  EXPECT_THAT(
      refusal({{"batches", {memory.bytes.first(1000)}}}),
      HasSubstr(
          "region 'batches' needs 2097152 bytes or more, and the memory supplied for it has 1000"));
  EXPECT_THAT(refusal({{"batches", {memory.bytes.subspan(1)}}}), HasSubstr("multiple of 16"));
  EXPECT_THAT(refusal({{"batches", {}}}), HasSubstr("is empty"));
  EXPECT_THAT(refusal({{"batches", memory}, {"packets", memory}}), HasSubstr("overlaps"));
}

}  // namespace
}  // namespace gpuwire::test
