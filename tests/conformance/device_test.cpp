// The device API, on the paths that this machine has.

#include "conformance/suites/gpu_writes.h"

namespace gpuwire::test {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Each, GpuWrites,
    testing::Values(DevicePath{"DirectDevice", "direct", "auto", MemoryKind::device, 6000},
                    DevicePath{"DirectPinned", "direct", "auto", MemoryKind::host_pinned, 100},
                    DevicePath{"ProxyShm", "proxy", "auto", MemoryKind::host_pinned, 100},
                    DevicePath{"ProxyIpc", "proxy", "auto", MemoryKind::device, 30},
                    DevicePath{"ProxyTcp", "proxy", "tcp", MemoryKind::device, 10}),
    name_of_path);

TEST(GpuChannel, ChoosesItsPathAndRefusesBadSetUp) {
  SKIP_WITHOUT_GPU();
  TransferEngine engine;
  const Registration gpu = engine.allocate(64, MemoryKind::device);
  const Registration host = engine.allocate(64);
  const Target unmappable(Memory::plain, 64, {});
  EXPECT_EQ(DeviceChannel(gpu, host.descriptor()).path(), "direct");
  EXPECT_THAT(DeviceChannel(gpu, unmappable.descriptor).reason(),
              AllOf(HasSubstr("a thread carries"), HasSubstr("not direct: ")));
  EXPECT_THAT(error_of([&] { DeviceChannel(gpu, unmappable.descriptor, {.path = "direct"}); }),
              HasSubstr("not from allocate()"));
  EXPECT_THAT(error_of([&] { DeviceChannel(host, gpu.descriptor()); }), HasSubstr("lifecycle: "));
  EXPECT_THAT(error_of([&] { DeviceChannel(gpu, gpu.descriptor(), {.queue_size = 100}); }),
              HasSubstr("config: queue_size"));
}

}  // namespace
}  // namespace gpuwire::test
