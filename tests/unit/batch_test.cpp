// The loop over batches, and the typed view of one.

#include <complex>
#include <future>

#include "support/captures.h"
#include "support/files.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

TEST(BatchLoop, WaitsThroughALullAndEndsWithTheStream) {
  Stream stream(loopback_config());
  auto ids = std::async(std::launch::async, [&] {
    std::vector<std::int64_t> seen;
    for (const Batch batch : stream.reorder("samples").batches()) seen.push_back(batch.index());
    return seen;
  });
  send(stream.tx("port"), counted_frames(count_up(0, 4)));
  EXPECT_EQ(ids.wait_for(300ms), std::future_status::timeout);
  send(stream.tx("port"), counted_frames(count_up(4, 10)));
  stream.stop();
  EXPECT_THAT(ids.get(), ElementsAre(0, 4, 8));
}

TEST(BatchLoop, ThrowsAFailureAfterTheLastBatch) {
  const Scratch scratch;
  const Bytes damaged = capture_of(counted_frames(count_up(0, 8))) + Bytes(64, 0x7f);
  Stream stream(loopback_config(), {.pcap = scratch.write("in.pcap", damaged)});
  int batches = 0;
  EXPECT_THAT(error_of([&] {
                for (const Batch batch : stream.reorder("samples").batches()) ++batches;
              }),
              HasSubstr("input: cannot read"));
  EXPECT_EQ(batches, 2);
}

Batch batch_of(const std::optional<DataTypes>& types) {
  ManualReorder stage({.payload_byte_offset = 4,
                       .method = {{0, 32}, 1},
                       .data_types = types,
                       .offset_base = OffsetBase::udp_payload},
                      {.num_bufs = 4, .buf_size = 64}, MemoryKind::host);
  const Bytes payload = Bytes(4) + Bytes{1, 0xfe, 3, 4};
  const Packet packet{address_of(payload), 8, Framing::udp_payload};
  stage.push({&packet, 1});
  return stage.next(0s).value();
}

// As CUDA names them.
struct half {  // NOLINT(readability-identifier-naming)
  std::uint16_t bits;
};
struct half2 {  // NOLINT(readability-identifier-naming)
  half x, y;
};
struct nv_bfloat16 {  // NOLINT(readability-identifier-naming)
  std::uint16_t bits;
};

TEST(BatchView, GivesTheSamplesOnlyAsTheirOwnTypeOrPairsOfIt) {
  const Batch floats = batch_of(DataTypes{.complex = true});
  EXPECT_EQ(floats.view<const float>()[1], -2);
  EXPECT_EQ(floats.view<std::complex<float>>()[1], std::complex<float>(3, 4));
  EXPECT_THAT(error_of([&] { floats.view<std::int32_t>(); }), HasSubstr("fp32"));
  EXPECT_THAT(error_of([&] { floats.view<double>(); }), HasSubstr("fp32"));

  const Batch halves = batch_of(DataTypes{.output_type = SampleType::fp16});
  EXPECT_EQ(halves.view<half2>()->x.bits, 0x3c00);
  EXPECT_THAT(error_of([&] { halves.view<nv_bfloat16>(); }), HasSubstr("fp16"));

  const Batch bytes = batch_of(std::nullopt);
  EXPECT_EQ(bytes.view<std::uint8_t>()[1], 0xfe);
  EXPECT_THAT(error_of([&] { bytes.view<half>(); }), HasSubstr("data_types"));
}

TEST(BatchView, RefusesPlainHostMemoryToAGpuKernel) {
  SKIP_WITHOUT_GPU();
  Stream stream(loopback_config());
  send(stream.tx("port"), counted_frames(count_up(0, 4)));
  const Batch batch = stream.reorder("samples").next(kMaxWait, CudaStream{}).value();
  EXPECT_THAT(error_of([&] { batch.view<std::byte>(); }), HasSubstr("reorder_type"));
}

}  // namespace
}  // namespace gpuwire::test
