#include "conformance/suites/transports.h"
#include "memory/gpu.h"
#include "support/failing_stream.h"

namespace gpuwire::test {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Each, Transport,
    testing::Values(
        TransportPath{"ShmMapped", "shm", Memory::plain, Memory::allocated},
        TransportPath{"ShmByKernel", "shm", Memory::allocated, Memory::plain, 3},
        TransportPath{"Tcp", "tcp", Memory::plain, Memory::plain, 2},
        TransportPath{
            "TcpWithTls", "tcp", Memory::plain, Memory::plain, 2, {}, false, Encryption::on},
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

TEST(CudaIpc, KeepsAPeersMemoryMappedWhenAnotherSessionWithItEnds) {
  SKIP_WITHOUT_GPU();
  constexpr std::size_t kBytes = 4096;
  TransferEngine engine;
  const View view(engine, Memory::device, kBytes);
  for (const Memory memory : {Memory::device, Memory::device_segments,
                              Memory::device_pool_with_handle, Memory::device_pool}) {
    Target target(memory, kBytes, {});
    Request request = engine.session(*view.registration, target.descriptor).request();
    for (unsigned turn = 1; turn < 3; ++turn) {
      {
        TransferEngine other;
        const Registration own = other.allocate(kBytes, MemoryKind::device);
        EXPECT_EQ(other.session(own, target.descriptor).transport(), "cuda-ipc");
      }
      const Bytes data = noise(kBytes, turn);
      view.put(View::kMargin, data);
      request.write({0, 0, kBytes});
      ASSERT_EQ(request.wait(kMaxWait), TransferStatus::done);
      EXPECT_TRUE(target.get(View::kMargin, kBytes) == data);
    }
  }
}

TEST(GpuScope, AnEngineIsUsedAndDestroyedWithoutLeavingAContextOnTheThread) {
  SKIP_WITHOUT_GPU();
  for (const char* transport : {"cuda-ipc", "tcp"}) {
    for (const Memory memory : {Memory::device, Memory::device_segments, Memory::device_pool}) {
      const Target target(memory, 4096, {});
      std::jthread([&] {
        {
          TransferEngine engine({.transport = transport});
          const Registration own = engine.allocate(4096, MemoryKind::device);
          Request request = engine.session(own, target.descriptor).request();
          request.read({0, 0, 4096});
          EXPECT_EQ(request.wait(kMaxWait), TransferStatus::done);
        }
        EXPECT_EQ(detail::cuda::current_context(), nullptr) << transport;
      }).join();
    }
  }
}

TEST(CudaIpc, MovesNoPieceOfAFailedLaunchWhenItsRequestIsUsedAgain) {
  SKIP_WITHOUT_GPU();
  constexpr std::size_t kBytes = 4096;
  TransferEngine engine;
  const View view(engine, Memory::device, kBytes);
  Target target(Memory::device, kBytes, {});
  const Bytes here = noise(kBytes, 1);
  Bytes there = noise(kBytes, 2);
  view.put(View::kMargin, here);
  target.put(View::kMargin, there);
  Request request = engine.session(*view.registration, target.descriptor).request(2);

  const detail::GpuScope scope(0);
  const detail::GpuStream stream;
  {
    const auto failing = fail_launches_on(stream.get());
    request.write({1000, 1000, 500}, {.stream = stream.get()});
    EXPECT_EQ(request.wait(kMaxWait), TransferStatus::failed);
  }
  request.write({0, 0, 100}, {.stream = stream.get()});
  ASSERT_EQ(request.wait(kMaxWait), TransferStatus::done);
  std::copy_n(here.begin(), 100, there.begin());
  EXPECT_TRUE(target.get(View::kMargin, kBytes) == there);
}

}  // namespace
}  // namespace gpuwire::test
