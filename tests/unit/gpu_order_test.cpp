// The waits between a stage's CUDA streams and its consumer's. The model of a GPU shows each one
// that is missing.

#include <cstring>

#include "memory/buffer.h"
#include "memory/gpu.h"
#include "models/gpu/controls.h"
#include "support/frames.h"
#include "support/reference.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// Pushes a batch at a time, into few buffers. The consumer only queues a copy of each batch.
void expect_each_batch_intact(MemoryKind source, std::uint32_t slots, std::uint32_t sample_bytes,
                              std::uint32_t batches) {
  const std::size_t stride = sample_bytes + 4;
  const std::size_t count = std::size_t{slots} * batches;
  const Bytes samples = noise(count * sample_bytes, 1);
  Bytes payloads(count * stride);
  const detail::Buffer memory(payloads.size() + 16, {source});
  const detail::Buffer list(count * sizeof(Packet), {MemoryKind::host_pinned});
  for (std::size_t i = 0; i < count; ++i) {
    std::memcpy(&payloads[i * stride], big_endian(i, 4).data(), 4);
    std::memcpy(&payloads[i * stride + 4], &samples[i * sample_bytes], sample_bytes);
    list.as<Packet>()[i] = {memory.data() + i * stride, static_cast<std::uint32_t>(stride),
                            Framing::udp_payload};
  }
  detail::copy_now(memory.data(), payloads.data(), payloads.size(), 0);

  const detail::Buffer taken(samples.size(), {MemoryKind::host_pinned});
  const detail::GpuScope scope(0);
  detail::GpuStream consumer;
  ManualReorder stage(
      {.payload_byte_offset = 4,
       .method = {{0, 32}, slots},
       .data_types = DataTypes{SampleType::uint8, SampleType::uint8},
       .offset_base = OffsetBase::udp_payload},
      {.kind = MemoryKind::device, .num_bufs = 8, .buf_size = std::size_t{slots} * sample_bytes},
      source);
  const auto take_batches = [&] {
    while (const auto batch = stage.next(0s, consumer.get()))
      detail::cuda::copy(taken.data() + batch->id() * batch->size_bytes(), batch->data(),
                         batch->size_bytes(), consumer.get());
  };
  for (std::size_t first = 0; first < count; first += slots) {
    stage.push(list.as<Packet>().subspan(first, slots));
    take_batches();
  }
  stage.finish();
  take_batches();
  consumer.synchronize();
  EXPECT_EQ(stage.counters().placed, count);
  EXPECT_EQ(std::memcmp(taken.data(), samples.data(), samples.size()), 0);
}

TEST(GpuOrder, AConsumersStreamReadsABatchAfterItIsMadeAndBeforeItsBufferIsReused) {
  SKIP_WITHOUT_GPU();
  for (const MemoryKind source : {MemoryKind::host_pinned, MemoryKind::device})
    expect_each_batch_intact(source, 8, 16, 3000);
}

TEST(GpuOrder, RequestsOnHostMemoryLeaveCudaAlone) {
  SKIP_WITHOUT_GPU();
  TransferEngine engine;
  const detail::Buffer pinned(16, {MemoryKind::host_pinned});
  const Registration there = engine.allocate(16);
  const RemoteEngine remote = engine.connect(engine.descriptor());
  for (const Registration& here :
       {engine.allocate(16), engine.register_memory(pinned.data(), 16)}) {
    Request request = engine.session(here, there.descriptor()).request();
    const std::uint64_t before = detail::model::controls().stream_calls;
    request.write({0, 0, 16});
    EXPECT_EQ(request.wait(kMaxWait), TransferStatus::done);
    EXPECT_EQ(
        remote.write(std::array{Blocks{here.id(), 0, 16}}, std::array{Blocks{there.id(), 0, 16}})
            .wait(kMaxWait),
        TransferStatus::done);
    EXPECT_EQ(detail::model::controls().stream_calls, before);
  }
}

TEST(GpuScope, LeavesAThreadThatHadNoContextWithNone) {
  SKIP_WITHOUT_GPU();
  std::jthread([] {
    {
      const detail::GpuScope scope(0);
      EXPECT_NE(detail::cuda::current_context(), nullptr);
    }
    EXPECT_EQ(detail::cuda::current_context(), nullptr);
  }).join();
}

TEST(GpuScope, AStreamIsUsedAndDestroyedWithoutLeavingAContextOnTheThread) {
  SKIP_WITHOUT_GPU();
  std::jthread([] {
    {
      Stream stream(
          loopback_config({"memory_regions.sent.kind=device", "memory_regions.packets.kind=device",
                           "memory_regions.batches.kind=device"}));
      send(stream.tx("port"), counted_frames(count_up(0, 8), 8));
      EXPECT_EQ(collect(stream.reorder("samples"), 2), expected_for(count_up(0, 8)).batches);
    }
    EXPECT_EQ(detail::cuda::current_context(), nullptr);
  }).join();
}

TEST(GpuOrder, PacketsThatACopyEngineUploadsAreReadBeforeTheirRoomIsReused) {
  SKIP_WITHOUT_GPU();
  for (const bool overtake : {true, false}) {
    detail::model::controls().uploads_overtake = overtake;
    expect_each_batch_intact(MemoryKind::host_pinned, 500, 4100, 20);
  }
}

/// A stage for 64 packets of 1 KiB a batch, and a list of packets for it that lacks number 70.
struct PinnedStream {
  explicit PinnedStream(const std::optional<DataTypes>& types)
      : stage({.payload_byte_offset = 4,
               .method = {{0, 32}, 64},
               .data_types = types,
               .offset_base = OffsetBase::udp_payload},
              {.kind = MemoryKind::device, .num_bufs = 8, .buf_size = 1 << 18},
              MemoryKind::host_pinned) {
    for (std::uint32_t counter = 0; counter < 256; ++counter) {
      samples = std::move(samples) + (counter == 70 ? Bytes(1024) : noise(1024, counter));
      if (counter == 70) continue;
      const Bytes packet = big_endian(counter, 4) + noise(1024, counter);
      std::byte* const at = memory.data() + packets.size() * 1088;
      std::memcpy(at, packet.data(), packet.size());
      packets.push_back({at, 1028, Framing::udp_payload});
    }
  }

  detail::Buffer memory{std::size_t{256} * 1088, {MemoryKind::host_pinned}};
  ManualReorder stage;
  std::vector<Packet> packets;
  Bytes samples;
};

TEST(BusyGpu, PinnedPacketsAndTheirGapsReachTheirBatchesWithoutAKernel) {
  SKIP_WITHOUT_GPU();
  PinnedStream stream(std::nullopt);
  detail::model::controls().is_busy = true;
  stream.stage.push(stream.packets);
  Bytes taken;
  for (int id = 0; id < 4; ++id) {
    const std::optional<Batch> batch = stream.stage.next(5s);
    if (!batch) break;
    EXPECT_EQ(copy_of(*batch).present[6], id == 1 ? 0 : 1);
    taken = std::move(taken) + copy_of(*batch).data;
  }
  detail::model::controls().is_busy = false;
  EXPECT_TRUE(taken == stream.samples);
}

TEST(BusyGpu, BatchesAreConvertedWhenTheyAreTakenSoTheStageNeverWaits) {
  SKIP_WITHOUT_GPU();
  const DataTypes types{SampleType::int8, SampleType::fp32};
  PinnedStream stream(types);
  const detail::GpuScope scope(0);
  const detail::GpuStream consumer;
  detail::model::controls().is_busy = true;
  stream.stage.push(stream.packets);
  stream.stage.drain();  // It would wait for ever for a kernel of the stage's own.
  detail::model::controls().is_busy = false;
  Bytes taken;
  // Taking the second without a stream converts the last two with it.
  for (int id = 0; id < 4; ++id)
    taken =
        std::move(taken) +
        copy_of(
            (id % 2 == 0 ? stream.stage.next(0s, consumer.get()) : stream.stage.next(0s)).value())
            .data;
  EXPECT_TRUE(taken == convert(types, stream.samples));
}

}  // namespace
}  // namespace gpuwire::test
