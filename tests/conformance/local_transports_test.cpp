#include "conformance/suites/transports.h"

namespace gpuwire::test {
namespace {

INSTANTIATE_TEST_SUITE_P(
    Each, Transport,
    testing::Values(TransportPath{"ShmMapped", "shm", Memory::plain, Memory::allocated},
                    TransportPath{"ShmByKernel", "shm", Memory::allocated, Memory::plain, 3},
                    TransportPath{"Tcp", "tcp", Memory::plain, Memory::plain, 2},
                    TransportPath{"Ucx", "ucx", Memory::plain, Memory::plain},
                    TransportPath{"IpcGpuToGpu", "cuda-ipc", Memory::device, Memory::device},
                    TransportPath{"IpcGpuToHost", "cuda-ipc", Memory::device, Memory::allocated},
                    TransportPath{"IpcPinnedToGpu", "cuda-ipc", Memory::pinned, Memory::device},
                    TransportPath{"IpcPageableToGpu", "cuda-ipc", Memory::plain, Memory::device},
                    TransportPath{"TcpGpuToGpu", "tcp", Memory::device, Memory::device, 2},
                    TransportPath{"UcxGpuToGpu", "ucx", Memory::device, Memory::device}),
    [](const auto& path) { return path.param.name; });

}  // namespace
}  // namespace gpuwire::test
