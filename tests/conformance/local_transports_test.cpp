#include "conformance/suites/transports.h"

namespace gpuwire::test {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Each, Transport,
    testing::Values(
        TransportPath{"ShmMapped", "shm", Memory::plain, Memory::allocated},
        TransportPath{"ShmByKernel", "shm", Memory::allocated, Memory::plain, 3},
        TransportPath{"Tcp", "tcp", Memory::plain, Memory::plain, 2},
        TransportPath{"Ucx", "ucx", Memory::plain, Memory::plain},
        TransportPath{"IpcGpuToGpu", "cuda-ipc", Memory::device, Memory::device},
        TransportPath{"IpcGpuToHost", "cuda-ipc", Memory::device, Memory::allocated},
        TransportPath{"IpcPinnedToGpu", "cuda-ipc", Memory::pinned, Memory::device},
        TransportPath{"IpcPageableToGpu", "cuda-ipc", Memory::plain, Memory::device},
        TransportPath{"IpcGpuToSegments", "cuda-ipc", Memory::device_pool, Memory::device_segments},
        TransportPath{"IpcGpuToPool", "cuda-ipc", Memory::device_segments, Memory::device_pool, 2},
        TransportPath{"IpcGpuToPoolWithHandle", "cuda-ipc", Memory::device,
                      Memory::device_pool_with_handle},
        TransportPath{"IpcPageableToPool", "cuda-ipc", Memory::plain, Memory::device_pool},
        TransportPath{"TcpGpuToGpu", "tcp", Memory::device, Memory::device, 2},
        TransportPath{"UcxGpuToGpu", "ucx", Memory::device, Memory::device}),
    [](const auto& path) { return path.param.name; });

TEST(CudaIpc, MapsMemoryByItsOwnHandlesOrElseReachesItThroughABuffer) {
  SKIP_WITHOUT_GPU();
  TransferEngine engine;
  const View view(engine, Memory::device, 10 << 20);
  for (const auto& [memory, way] :
       {std::pair{Memory::device_segments, "mapped by their handles"},
        std::pair{Memory::device_pool_with_handle, "pool mapped by its handle"},
        std::pair{Memory::device_pool, "through a shared buffer"}}) {
    const Target target(memory, 10 << 20, {});
    const Session session = engine.session(*view.registration, target.descriptor);
    EXPECT_EQ(session.transport(), "cuda-ipc");
    EXPECT_THAT(session.reason(), HasSubstr(way));
  }
}

}  // namespace
}  // namespace gpuwire::test
