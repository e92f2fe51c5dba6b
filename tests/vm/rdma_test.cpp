// The suites of the transports and of the device API, over Soft-RoCE.

#include "conformance/suites/gpu_writes.h"
#include "conformance/suites/transports.h"
#include "support/files.h"

namespace gpuwire::test {
namespace {

const RdmaOptions kStaged{.stage_gpu_memory = true};

INSTANTIATE_TEST_SUITE_P(
    Each, Transport,
    testing::Values(
        TransportPath{"Rdma", "rdma", Memory::plain, Memory::plain, 2},
        TransportPath{"RdmaNarrow",
                      "rdma",
                      Memory::allocated,
                      Memory::allocated,
                      1,
                      {.send_depth = 24, .completion_depth = 2, .post_batch = 7, .max_sge = 2}},
        TransportPath{"RdmaGpuToGpu", "rdma", Memory::device, Memory::device},
        TransportPath{"RdmaStagedGpus", "rdma", Memory::device, Memory::device, 1, kStaged, true},
        TransportPath{"RdmaFromStagedGpu", "rdma", Memory::device, Memory::plain, 1, kStaged},
        TransportPath{"RdmaToStagedGpu", "rdma", Memory::plain, Memory::device, 1, {}, true}),
    [](const auto& path) { return path.param.name; });

TEST(TwoRdmaNics, ShareRequestsAndOneTakesOverWhenTheOtherLosesItsAddress) {
  SKIP_OUTSIDE_VM();
  constexpr std::size_t kBytes = 1 << 20;
  const TransferOptions both{.transport = "rdma", .channels = 2, .rdma = {.device = "rxe0,rxe1"}};
  TransferEngine engine(both);
  TransferEngine target(both);
  const View here(engine, Memory::plain, kBytes);
  const View there(target, Memory::plain, kBytes);
  const Session session = engine.session(*here.registration, there.registration->descriptor());
  EXPECT_THAT(session.reason(), AllOf(HasSubstr("pairs on rxe0:1"), HasSubstr("pairs on rxe1:1")));
  Request request = session.request();
  const auto write = [&](unsigned seed) {
    here.put(View::kMargin, noise(kBytes, seed));
    request.write({0, 0, kBytes});
    EXPECT_EQ(request.wait(), TransferStatus::done);
    EXPECT_TRUE(there.get(View::kMargin, kBytes) == noise(kBytes, seed));
  };
  const auto received = [](const std::string& nic) {
    return std::stoull(
        read_text("/sys/class/infiniband/" + nic + "/ports/1/hw_counters/rcvd_pkts"));
  };
  const std::array before{received("rxe0"), received("rxe1")};
  write(1);
  EXPECT_GE(received("rxe0") - before[0], kBytes / 2 / 4096);
  EXPECT_GE(received("rxe1") - before[1], kBytes / 2 / 4096);

  ASSERT_EQ(Process(words("ip address del 192.0.2.2/24 dev roce1")).finish().status, 0);
  const std::uint64_t alone = received("rxe0");
  write(2);
  write(3);
  EXPECT_GE(received("rxe0") - alone, 2 * kBytes / 4096);
  EXPECT_EQ(Process(words("ip address add 192.0.2.2/24 dev roce1")).finish().status, 0);
}

INSTANTIATE_TEST_SUITE_P(Each, GpuWrites,
                         testing::Values(DevicePath{"ProxyRdma", "proxy", "rdma",
                                                    MemoryKind::device, 2}),
                         name_of_path);

}  // namespace
}  // namespace gpuwire::test
