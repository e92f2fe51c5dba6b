// One engine on both NICs of the model.

#include <linux/mempolicy.h>
#include <sys/syscall.h>

#include "models/nic/nic_model.h"
#include "support/targets.h"
#include "transfer/transports/rdma/nics.h"

namespace gpuwire::test {
namespace {

class SeveralNics : public testing::Test {
 protected:
  static constexpr std::size_t kBytes = 1 << 20;

  void open(const std::string& own_nics = "all") {
    engine_.emplace(TransferOptions{.transport = "rdma", .rdma = {.device = own_nics}});
    target_.emplace(TransferOptions{.rdma = {.device = "mlx5_0, mlx5_1"}});
    here_ = engine_->allocate(kBytes);
    there_ = target_->allocate(kBytes);
  }

  Session session() { return engine_->session(*here_, there_->descriptor()); }

  /// Writes new data, runs `meanwhile`, and returns the bytes that each NIC of the target took.
  std::array<std::uint64_t, 2> write(const std::function<void()>& meanwhile = [] {}) {
    const Bytes data = noise(kBytes, ++seed_);
    std::ranges::copy(std::as_bytes(std::span(data)), here_->data());
    const auto before = nic::counts().target_bytes;
    Request request = session().request();
    nic::stall(true);
    const std::uint64_t posts = nic::counts().posts;
    request.write({0, 0, kBytes});
    EXPECT_TRUE(eventually([&] { return nic::counts().posts > posts; }));
    meanwhile();
    nic::stall(false);
    EXPECT_EQ(request.wait(kMaxWait), TransferStatus::done);
    EXPECT_TRUE(std::equal(here_->data(), here_->data() + kBytes, there_->data()));
    const auto after = nic::counts().target_bytes;
    return {after[0] - before[0], after[1] - before[1]};
  }

  std::optional<NicModel> model_{std::in_place};
  std::optional<TransferEngine> engine_;
  std::optional<TransferEngine> target_;
  std::optional<Registration> here_;
  std::optional<Registration> there_;
  unsigned seed_ = 0;
};

TEST_F(SeveralNics, StripeALargeRequestAndTakeOverFromOneThatFails) {
  open();
  const Session kept = session();
  EXPECT_THAT(kept.reason(), AllOf(HasSubstr("on mlx5_0:1"), HasSubstr("on mlx5_1:1")));
  EXPECT_THAT(write(), ElementsAre(kBytes / 2, kBytes / 2));
  EXPECT_THAT(write([] { nic::unplug(1); }), ElementsAre(kBytes, 0));
  EXPECT_THAT(write(), ElementsAre(kBytes, 0));

  nic::unplug(0);
  Request request = kept.request();
  request.write({0, 0, kBytes});
  EXPECT_EQ(request.wait(kMaxWait), TransferStatus::peer_lost);
}

TEST_F(SeveralNics, OneNicReachesAllOfAPeers) {
  open("mlx5_1");
  EXPECT_THAT(write(), ElementsAre(kBytes / 2, kBytes / 2));
}

TEST_F(SeveralNics, ARegistrationUsesTheNearestAndKeepsAnotherAsASpare) {
  open();
  int node = 0;
  if (syscall(SYS_get_mempolicy, &node, nullptr, 0, there_->data(), MPOL_F_NODE | MPOL_F_ADDR) != 0)
    GTEST_SKIP() << "this kernel or container does not tell a page's NUMA node";
  nic::reset({.numa_nodes = {node + 1000, node}});
  const Session kept = session();
  EXPECT_THAT(kept.reason(), HasSubstr("as a spare, 4 queue pairs on mlx5_0:1"));
  EXPECT_THAT(write(), ElementsAre(0, kBytes));
  EXPECT_THAT(write([] { nic::unplug(1); }), ElementsAre(kBytes, 0));
}

TEST_F(SeveralNics, ASessionOpensWithoutOneThatCannotConnectAndSaysSo) {
  open();
  nic::unplug(0);
  EXPECT_THAT(session().reason(), HasSubstr("not mlx5_0:1: mlx5_0:1 cannot reach the peer"));
  EXPECT_THAT(write(), ElementsAre(0, kBytes));
}

TEST_F(SeveralNics, ASignalIsNeverSentTwice) {
  open();
  Request request = session().request();
  nic::fail_after(1, IBV_WC_RETRY_EXC_ERR);
  request.write({0, 0, 100}, {.signal = Signal{104, 1}});
  EXPECT_EQ(request.wait(kMaxWait), TransferStatus::peer_lost);
}

TEST_F(SeveralNics, OneThatIsAbsentIsAnErrorAtOnce) {
  EXPECT_THAT(error_of([&] { open("mlx5_0,mlx5_7"); }),
              HasSubstr("device: there is no RDMA device mlx5_7"));
}

TEST_F(SeveralNics, CarryBlocksToReadOnlyAndWritableMemory) {
  open();
  const Registration fixed = target_->register_read_only(there_->data(), kBytes);
  std::fill_n(there_->data(), kBytes, std::byte{3});
  const RemoteEngine remote = engine_->connect(target_->descriptor());
  const std::array local{Blocks{here_->id(), 0, 4096, 64, 8192},
                         Blocks{here_->id(), 4096, 4096, 64, 8192}};
  const std::array far{Blocks{fixed.id(), 0, 4096, 64}, Blocks{there_->id(), 0, 4096, 64}};
  ASSERT_EQ(remote.read(local, far).wait(kMaxWait), TransferStatus::done);
  EXPECT_EQ(std::count(here_->data(), here_->data() + kBytes, std::byte{3}), kBytes / 2);
  EXPECT_THAT(nic::counts().target_bytes, ElementsAre(kBytes / 4, kBytes / 4));
}

TEST(NicChoice, TakesThoseNearestAGpuAndThenOneSpare) {
  const GpuLocality gpu{.nics = {{.rdma_device = "c", .distance = PcieDistance::pix},
                                 {.rdma_device = "a", .distance = PcieDistance::pix},
                                 {.rdma_device = "d", .distance = PcieDistance::node}}};
  std::vector<unsigned> distances;
  for (const char* name : {"a", "b", "c", "d"})
    distances.push_back(detail::distance_from_gpu(gpu, {.device = name}));
  using testing::FieldsAre;
  EXPECT_THAT(detail::choose_nics(distances),
              ElementsAre(FieldsAre(0, true), FieldsAre(2, true), FieldsAre(3, false)));
}

}  // namespace
}  // namespace gpuwire::test
