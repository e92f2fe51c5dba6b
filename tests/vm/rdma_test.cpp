// The suites of the transports and of the device API, over Soft-RoCE.

#include "conformance/suites/gpu_writes.h"
#include "conformance/suites/transports.h"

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

INSTANTIATE_TEST_SUITE_P(Each, GpuWrites,
                         testing::Values(DevicePath{"ProxyRdma", "proxy", "rdma",
                                                    MemoryKind::device, 2}),
                         name_of_path);

}  // namespace
}  // namespace gpuwire::test
