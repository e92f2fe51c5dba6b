// Kernels that drive the send queue of the model of a NIC.

#include "conformance/suites/gpu_writes.h"
#include "models/gpu/controls.h"
#include "models/nic/nic_model.h"

namespace gpuwire::test {
namespace {

using device::Result;

DevicePath on_model(const char* name, const char* path, MemoryKind kind, std::uint64_t turns,
                    std::uint32_t completion_bytes = 64) {
  return {
      name, path, "rdma", kind, turns, [completion_bytes] {
        return std::make_shared<NicModel>(nic::Settings{
            .gpu_reach = nic::Settings::GpuReach::peermem, .completion_bytes = completion_bytes});
      }};
}

const DevicePath kPinned = on_model("Mlx5Pinned", "mlx5", MemoryKind::host_pinned, 30);

INSTANTIATE_TEST_SUITE_P(
    OnModel, GpuWrites,
    testing::Values(kPinned, on_model("Mlx5Device", "mlx5", MemoryKind::device, 8, 128),
                    on_model("ProxyRdma", "proxy", MemoryKind::host_pinned, 10)),
    name_of_path);

class GpuDrivenNic : public GpuWrites {
 protected:
  Exchange exchange_of(const std::array<DeviceChannel, 2>& channels, std::uint64_t turns) const {
    return {.sides = {channels[0].handle(), channels[1].handle()},
            .groups = 4,
            .turns = turns,
            .bytes = 40,
            .counts = &counts()};
  }
};

TEST_P(GpuDrivenNic, CountsOnPastTheSixteenBitsOfItsIndex) {
  const std::array channels{open(0), open(1)};
  EXPECT_THAT(channels[0].reason(), HasSubstr("experimental"));
  const std::uint64_t before = nic::counts().requests;
  run_exchange(exchange_of(channels, 9000));
  EXPECT_EQ(count_of(Result::ok), 8);
  EXPECT_EQ(counts().wrong, 0);
  // Data and a signal one way, and a signal back.
  EXPECT_EQ(nic::counts().requests - before, 4 * 9000 * 3);
}

TEST_P(GpuDrivenNic, AnErrorCompletionFailsTheKernelAndTheChannel) {
  for (const auto& [fault, verdict] : {std::pair(IBV_WC_RETRY_EXC_ERR, TransferStatus::peer_lost),
                                       std::pair(IBV_WC_REM_ACCESS_ERR, TransferStatus::failed)}) {
    // On the first lap of the rings, and on later ones with either owner bit.
    for (const int earlier : {0, 70, 130}) {
      reset();
      const DeviceChannel channel = open(0);
      for (int i = 0; i < earlier; ++i) run_vain_wait(channel.handle(), 1, &counts());
      ASSERT_EQ(count_of(Result::timeout), earlier);
      nic::fail_after(0, fault);
      for (int i = 0; i < 2; ++i) run_vain_wait(channel.handle(), 20'000'000'000, &counts());
      EXPECT_EQ(count_of(Result::failed), 2);
      EXPECT_EQ(channel.status(), verdict);
    }
  }
}

TEST_P(GpuDrivenNic, IsNeverChosenUnaskedAndNeedsMemoryThatTheNicReaches) {
  EXPECT_EQ(DeviceChannel(*memories_[0], memories_[1]->descriptor()).path(), "proxy");
  TransferEngine staging({.rdma = {.stage_gpu_memory = true}});
  const Registration staged = staging.allocate(64, MemoryKind::device);
  EXPECT_THAT(error_of([&] { open(0, staged.descriptor()); }),
              HasSubstr("device: the peer's NIC cannot reach its GPU's memory"));
}

TEST_P(GpuDrivenNic, NamesTheLongestQueue) {
  EXPECT_THAT(error_of([&] {
                DeviceChannel(*memories_[0], memories_[1]->descriptor(),
                              {.path = "mlx5", .queue_size = 8192});
              }),
              HasSubstr("queue_size is 8192, and the mlx5 path on mlx5_0 takes 4096"));
}

TEST_P(GpuDrivenNic, RefusesAGpuThatCouldShowASignalBeforeItsData) {
  if (!is_model()) GTEST_SKIP() << "only the model's ordering can be chosen";
  const Registration target = engines_[1]->allocate(64, MemoryKind::device);
  detail::model::controls().orders_nic_writes = false;
  for (const char* path : {"mlx5", "proxy"}) {
    EXPECT_THAT(
        error_of([&] { DeviceChannel(*memories_[0], target.descriptor(), {.path = path}); }),
        HasSubstr("a signal could arrive before its data"));
  }
  detail::model::controls().orders_nic_writes = true;
}

INSTANTIATE_TEST_SUITE_P(OnModel, GpuDrivenNic, testing::Values(kPinned), name_of_path);

}  // namespace
}  // namespace gpuwire::test
