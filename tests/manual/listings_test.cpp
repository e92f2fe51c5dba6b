// The manual's C++ listings, each with what its page takes for granted.

#include <future>

#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

TEST(Manual, BurstsAreReceivedAndSent) {
  Stream stream(burst_config());
  send(stream.tx("port"), {frame(counted(7))});
  ASSERT_TRUE(eventually([&] { return stream.rx("port").counters().bursts == 1; }));
  std::vector<Bytes> handled;
  const auto handle = [&](auto /*flow*/, auto payload) { handled.push_back(bytes_of(payload)); };
  const Bytes outgoing = frame(noise(1024 - 42, 1));
  const auto fill = [&](std::byte* packet) { std::copy_n(address_of(outgoing), 1024, packet); };
#include "library_2.inc"
  EXPECT_THAT(handled, ElementsAre(counted(7)));
  EXPECT_EQ(packets_of(hear(stream.rx("port"), 16)), std::vector(16, outgoing));
}

TEST(Manual, ARegionUsesTheCallersMemory) {
  const Config config = loopback_config();
  const auto owner = std::make_shared<std::vector<std::byte>>(64 * 32768);
  const std::span bytes(*owner);
#include "library_4.inc"
  send(stream.tx("port"), {frame(counted(0))});
  stream.stop();
  EXPECT_EQ(stream.reorder("samples").next(kMaxWait).value().data(), bytes.data());
}

TEST(Manual, AQueueAndAFlowAreAddedWhileTheStreamRuns) {
  Stream stream(burst_config());
#include "library_5.inc"
  send(stream.tx("port"), {frame(counted(1), {.dst_port = 4096})});
  stream.stop();
  EXPECT_THAT(payloads_of(hear(queue)), ElementsAre(counted(1)));
}

TEST(Manual, AWarningReachesItsHandler) {
  const Config config = loopback_config({"interfaces.rx.reorder_configs.packet_size=4"});
  std::promise<std::string> first;
  std::once_flag once;
  const auto log = [&](const std::string& text) {
    std::call_once(once, [&] { first.set_value(text); });
  };
#include "library_6.inc"
  send(stream.tx("port"), std::vector(16, frame(counted(0))));
  auto heard = first.get_future();
  ASSERT_EQ(heard.wait_for(kMaxWait), std::future_status::ready);
  EXPECT_THAT(heard.get(), HasSubstr("malformed"));
}

TEST(Manual, ASessionWritesToAPeerThatItHasMet) {
  SKIP_WITHOUT_GPU();
  TransferEngine target;
  const Registration there = target.allocate(4096, MemoryKind::device);
  const Registration here = target.allocate(4096, MemoryKind::device);
  const std::uint16_t port = free_tcp_port();
  auto meeting = std::async(std::launch::async, [&] { return Rendezvous({.port = port}); });
  Rendezvous rendezvous({.listen = true, .port = port});
  Rendezvous peer = meeting.get();
  peer.send(there.descriptor());
  void* const pointer = here.data();
  const std::size_t bytes = here.size();
  const std::array pieces{Piece{0, 0, 4096}};
  CudaStream cuda_stream = nullptr;
  const auto recover = [] { ADD_FAILURE(); };
#include "transfer_1.inc"
  EXPECT_EQ(target.next_notification(kMaxWait).value().text(), "request 17");
}

TEST(Manual, ARequestReadsBlocksOfSeveralLayers) {
  const std::uint64_t block_bytes = 64;
  const std::uint64_t blocks_in_a_layer = 4;
  TransferEngine target;
  const std::array layers{target.allocate(256), target.allocate(256)};
  layers[1].data()[64] = std::byte{9};
  const std::vector<std::byte> their_descriptor = target.descriptor();
  TransferEngine engine;
  const Registration own = engine.allocate(256);
  const BlockList ours(std::array{Blocks{own.id(), 0, block_bytes, blocks_in_a_layer}});
  const std::vector<std::uint64_t> our_indices{0};
  const std::vector<std::uint64_t> their_indices{5};
  const auto log = [](const std::string& reason) { ADD_FAILURE() << reason; };
#include "transfer_2.inc"
  EXPECT_EQ(own.data()[0], std::byte{9});
}

TEST(Manual, ARequestReadsSomeHeadsOfChosenBlocks) {
  const std::int64_t blocks = 2;
  std::vector<std::uint16_t> ours(blocks * 16 * 4 * 128);
  std::vector<std::uint16_t> theirs(blocks * 16 * 8 * 128);
  theirs[std::size_t{5} * 128] = 9;
  TransferEngine target;
  const Registration kept =
      target.register_tensor({theirs.data(), {DataType::kFloat, 16}, {blocks, 16, 8, 128}}, "k");
  TransferEngine engine;
  const RemoteEngine prefill = engine.connect(target.descriptor());
  void* const pointer = ours.data();
  const std::vector<std::int64_t> our_blocks{1};
  const std::vector<std::int64_t> their_blocks{0};
  const auto log = [](const std::string& reason) { ADD_FAILURE() << reason; };
#include "transfer_3.inc"
  EXPECT_EQ(ours[ours.size() / 2 + 128], 9);
}

}  // namespace

// These two are only compiled: one declares a class without defining it, and one needs RoCE.

inline void give_a_source(const Config& config) {
#include "library_3.inc"
}

inline void use_roce(Stream& stream, TxBurst& burst, TxBurst& other, const RemoteMemory& remote,
                     std::uint32_t frame) {
#include "engines_1.inc"
}

}  // namespace gpuwire::test
