// What Soft-RoCE cannot show of the rdma transport: how it posts, and a real GPU's memory.

#include <atomic>
#include <thread>

#include "base/posix.h"
#include "models/gpu/controls.h"
#include "models/nic/nic_model.h"
#include "support/targets.h"

namespace gpuwire::test {
namespace {

using Reach = nic::Settings::GpuReach;
using Status = TransferStatus;

/// Two engines of this process, one on each port of the model.
struct Ends {
  Ends(Memory memory, std::size_t bytes, RdmaOptions tuning = {}, unsigned channels = 1,
       std::size_t pack_below_bytes = 8192)
      : engine({.transport = "rdma",
                .channels = channels,
                .rdma = std::move(tuning),
                .pack_below_bytes = pack_below_bytes}),
        target({.rdma = {.device = "mlx5_1"}}),
        here(engine, memory, bytes),
        there(target, memory, bytes) {
    here.put(View::kMargin, noise(bytes, 1));
    there.put(View::kMargin, Bytes(bytes));
  }
  Session session() { return engine.session(*here.registration, there.registration->descriptor()); }

  TransferEngine engine;
  TransferEngine target;
  View here;
  View there;
};

TEST(RdmaOnModel, ChainsPostsSignalsTheLastAndNeverOverfillsAQueue) {
  const NicModel model;
  Ends ends(Memory::plain, 1 << 20, {.send_depth = 16, .completion_depth = 2, .post_batch = 8}, 1,
            0);
  Request request = ends.session().request(800);
  std::vector<Piece> pieces;
  while (pieces.size() < 800)
    pieces.push_back(
        {pieces.size() * 1024, pieces.size() * 1024, pieces.size() < 400 ? 100U : 1000U});
  const nic::Counts before = nic::counts();
  request.write(pieces);
  ASSERT_EQ(request.wait(kMaxWait), Status::done);
  const nic::Counts after = nic::counts();
  EXPECT_EQ(after.requests - before.requests, 800);
  EXPECT_EQ(after.posts - before.posts, 100);
  EXPECT_EQ(after.signalled - before.signalled, 100);
  EXPECT_EQ(after.inlined, 400);
}

TEST(RdmaOnModel, GathersRemoteNeighboursAndCutsWhatIsTooLong) {
  const NicModel model;
  Ends ends(Memory::plain, 3 << 20, {.max_sge = 3});
  Request request = ends.session().request(6);
  const std::uint64_t before = nic::counts().requests;
  std::vector<Piece> pieces;
  while (pieces.size() < 6) pieces.push_back({pieces.size() * 2000, pieces.size() * 1000, 1000});
  request.write(pieces);
  ASSERT_EQ(request.wait(kMaxWait), Status::done);
  EXPECT_EQ(nic::counts().requests - before, 2);
  EXPECT_EQ(ends.there.get(View::kMargin + 5000, 1000), ends.here.get(View::kMargin + 10000, 1000));

  request.write({0, 0, 3 << 20});
  ASSERT_EQ(request.wait(kMaxWait), Status::done);
  EXPECT_EQ(nic::counts().requests - before, 2 + 3);
  EXPECT_TRUE(ends.there.get(View::kMargin, 3 << 20) == noise(3 << 20, 1));
}

TEST(RdmaOnModel, PacksShortPiecesIntoLongWorkRequests) {
  constexpr std::uint64_t kPieces = 12000;
  constexpr std::uint64_t kEach = 576;
  for (const Memory memory : {Memory::plain, Memory::device}) {
    if (memory == Memory::device && gpu_count() == 0) continue;
    const NicModel model({.gpu_reach = Reach::peermem});
    Ends ends(memory, 2 * kPieces * kEach, {}, 4);
    Request request = ends.session().request(kPieces);
    std::vector<Piece> pieces;
    pieces.reserve(kPieces);
    for (std::uint64_t i = 0; i < kPieces; ++i)
      pieces.push_back({2 * i * kEach, i * 7 % kPieces * 2 * kEach, kEach});
    const Bytes sent = ends.here.get(View::kMargin + pieces.back().local_offset, kEach);
    for (const bool is_write : {true, false}) {
      const std::uint64_t before = nic::counts().requests;
      is_write ? request.write(pieces) : request.read(pieces);
      ASSERT_EQ(request.wait(kMaxWait), Status::done);
      EXPECT_EQ(nic::counts().requests - before, 7);  // Six of 1 MiB, and the rest.
      EXPECT_EQ(ends.there.get(View::kMargin + pieces.back().remote_offset, kEach), sent);
      EXPECT_EQ(ends.here.get(View::kMargin + pieces.back().local_offset, kEach), sent);
      ends.here.put(View::kMargin, Bytes(2 * kPieces * kEach));
    }
  }
}

TEST(RdmaOnModel, GathersInsteadOfPackingWhereThatMakesLongEnoughRequests) {
  const NicModel model;
  Ends ends(Memory::plain, 4 << 20, {.max_sge = 4});
  Request request = ends.session().request(400);
  std::vector<Piece> pieces;
  while (pieces.size() < 400) pieces.push_back({pieces.size() * 8192, pieces.size() * 4096, 4096});
  const std::uint64_t before = nic::counts().requests;
  request.write(pieces);
  ASSERT_EQ(request.wait(kMaxWait), Status::done);
  EXPECT_EQ(nic::counts().requests - before, 100);
  EXPECT_EQ(ends.target.peers().at(0).bytes_served, 0);
}

TEST(RdmaOnModel, ChoosesAPartitionOfWhichItIsAFullMember) {
  const NicModel model({.partitions = {0x7fff, 0x8000, 0x8012}});
  EXPECT_EQ(Ends(Memory::plain, 8).session().transport(), "rdma");
}

TEST(RdmaOnModel, ChoosesItsGidAgainWhenTheTableChanges) {
  const NicModel model;
  Ends ends(Memory::plain, 1000);
  Request request = ends.session().request();
  nic::move_gid(0, 3);
  nic::move_gid(1, 5);
  request.write({0, 0, 1000});
  ASSERT_EQ(request.wait(kMaxWait), Status::peer_lost);
  EXPECT_THAT(ends.session().reason(), HasSubstr("GID 3"));
  request = ends.session().request();
  request.write({0, 0, 1000});
  EXPECT_EQ(request.wait(kMaxWait), Status::done);
}

TEST(RdmaOnModel, FlushesAReadIntoAGpuThatDoesNotOrderANicsWrites) {
  if (gpu_count() == 0 || detail::cuda::device_info(0).name != "model")
    GTEST_SKIP() << "it needs the model of a GPU";
  detail::model::Controls& gpu = detail::model::controls();
  const NicModel model;
  for (const bool is_ordered : {false, true}) {
    gpu.orders_nic_writes = is_ordered;
    gpu.flushes_of_nic_writes = 0;
    Ends ends(Memory::device, 1000);
    Request request = ends.session().request();
    request.read({0, 0, 1000});
    ASSERT_EQ(request.wait(kMaxWait), Status::done);
    EXPECT_EQ(gpu.flushes_of_nic_writes, is_ordered ? 0 : 1);
  }
  // Memory from cuMemCreate has no setting of its own for synchronous copies.
  gpu.context_syncs_memory_operations = false;
  for (const Memory memory : {Memory::device, Memory::device_segments}) {
    Ends(memory, 1000).session();
    EXPECT_EQ(gpu.context_syncs_memory_operations, memory == Memory::device_segments);
  }
}

TEST(RdmaOnModel, AQueuePairInErrorFailsItsRequestsFreesThePeersAndIsMadeAgain) {
  const NicModel model;
  Ends ends(Memory::plain, 1000, {}, 3);
  for (const auto& [fault, verdict] : {std::pair(IBV_WC_RETRY_EXC_ERR, Status::peer_lost),
                                       std::pair(IBV_WC_REM_ACCESS_ERR, Status::failed)}) {
    Request request = ends.session().request();
    const std::uint64_t connected = nic::counts().objects;
    request.write({0, 0, 1000});
    ASSERT_EQ(request.wait(kMaxWait), Status::done);
    nic::fail_after(0, fault);
    request.write({0, 0, 1000});
    EXPECT_EQ(request.wait(kMaxWait), verdict);
    EXPECT_EQ(request.write({0, 0, 1}), verdict);
    // Each queue pair has a queue and a channel, and on this side a key for its signals.
    EXPECT_TRUE(eventually([&] { return nic::counts().objects == connected - 3 * (4 + 3); }));
  }
}

TEST(RdmaOnModel, RefusesADepthThatTheDeviceLacks) {
  const NicModel model;
  EXPECT_THAT(error_of([] { Ends(Memory::plain, 8, {.send_depth = 1 << 20}).session(); }),
              HasSubstr("config: cannot use rdma: send_depth is 1048576, and mlx5_0 takes 32768"));
  EXPECT_THAT(error_of([] { Ends(Memory::plain, 8, {.send_depth = 16384}).session(); }),
              HasSubstr("send_depth is 16384, and a send queue of mlx5_0 takes 8192"));
}

TEST(RdmaOnModel, DataMayBeReorderedButASignalMayNot) {
  const NicModel model;
  Ends ends(Memory::plain, 4096);
  Request request = ends.session().request();
  request.write({0, 0, 1000}, {.signal = Signal{2048 - View::kMargin % 8, 1}});
  ASSERT_EQ(request.wait(kMaxWait), Status::done);
  EXPECT_EQ(nic::counts().relaxed_bytes, 1000);
  EXPECT_EQ(nic::counts().strict_bytes, 8);
}

TEST(RdmaOnModel, AStagedWriteEndsAsPeerLostIfTheRelayIsFirstToTellOfAFence) {
  SKIP_WITHOUT_GPU();
  std::atomic<bool> should_block{false};
  std::atomic<bool> is_blocked{false};
  const auto block = [&] {
    is_blocked = should_block.load();
    should_block.wait(true);
  };
  const NicModel model({.gpu_reach = Reach::none, .before_registering = block});
  Ends ends(Memory::device, 1000);
  Request request = ends.session().request();

  // While the target is busy registering, a fence closes neither the relay nor the control link.
  const Registration other = ends.target.allocate(8);
  should_block = true;
  const std::jthread opener(
      [&] { error_of([&] { ends.engine.session(*ends.here.registration, other.descriptor()); }); });
  EXPECT_TRUE(eventually([&] { return is_blocked.load(); }));
  const std::jthread fencer([&] { EXPECT_TRUE(ends.target.fence(ends.engine.name())); });

  EXPECT_TRUE(eventually([&] {
    request.write({0, 0, 1000});
    return request.wait(kMaxWait) != Status::done;
  }));
  EXPECT_EQ(request.wait(kMaxWait), Status::peer_lost);
  should_block = false;
  should_block.notify_all();
}

class RdmaWithGpu : public testing::TestWithParam<std::pair<Reach, const char*>> {};

TEST_P(RdmaWithGpu, MovesItsMemoryAndSaysHow) {
  SKIP_WITHOUT_GPU();
  constexpr std::size_t kBytes = 9'000'001;
  const NicModel model({.gpu_reach = GetParam().first});
  Ends ends(Memory::device, kBytes, {}, 4);
  if (GetParam().first == Reach::dma_buf) {
    const detail::Buffer page(4096, {MemoryKind::device});
    if (!detail::FileDescriptor(detail::cuda::export_dmabuf(page.data(), page.size())))
      GTEST_SKIP() << "this GPU's driver exports no DMA-BUF";
  }
  std::uint64_t idle = 0;
  for (int turn = 0; turn < 2; ++turn) {
    std::optional session = ends.session();
    EXPECT_THAT(session->reason(),
                AllOf(HasSubstr(std::string("local GPU memory ") + GetParam().second),
                      HasSubstr(std::string("remote GPU memory ") + GetParam().second)));
    std::optional request = session->request(3000);
    std::vector<Piece> pieces;
    while (pieces.size() < 3000)
      pieces.push_back({pieces.size() * 3000, (2999 - pieces.size()) * 3000, 2999});
    request->write(pieces, {.signal = Signal{kBytes - 4 - 16, 0x0807060504030201}});
    ASSERT_EQ(request->wait(kMaxWait), Status::done);
    EXPECT_EQ(ends.there.get(View::kMargin + 3000, 2999),
              ends.here.get(View::kMargin + 2998 * 3000, 2999));
    EXPECT_THAT(ends.there.get(View::kMargin + kBytes - 20, 8),
                ElementsAre(1, 2, 3, 4, 5, 6, 7, 8));
    request->read({0, 0, kBytes});
    ASSERT_EQ(request->wait(kMaxWait), Status::done);
    EXPECT_TRUE(ends.here.get(View::kMargin, kBytes) == ends.there.get(View::kMargin, kBytes));
    // A session that has ended leaves nothing more behind than the first did.
    request.reset();
    session.reset();
    if (turn == 0) idle = nic::counts().objects;
    EXPECT_TRUE(eventually([&] { return nic::counts().objects <= idle; }));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, RdmaWithGpu,
                         testing::Values(std::pair(Reach::dma_buf, "by DMA-BUF"),
                                         std::pair(Reach::peermem, "by nvidia_peermem"),
                                         std::pair(Reach::none, "staged")));

}  // namespace
}  // namespace gpuwire::test
