#include "conformance/suites/wires.h"
#include "support/allocations.h"

namespace gpuwire::test {
namespace {

TEST(DataPath, AllocatesNothingPastTheKernel) {
  SKIP_OUTSIDE_VM();
  const auto wire = lay_veth(1500);
  const Bytes packet = frame(counted(0, 96));
  expect_no_allocation(wired(loopback_config(), Engine::af_xdp, "wire0", "wire1"), packet, 42);
  expect_no_allocation(wired(loopback_config(), Engine::dpdk, "net_ring0", "net_ring0"), packet,
                       42);
}

TEST(TimedLoopOfXfer, AllocatesNothingOnRdma) {
  SKIP_OUTSIDE_VM();
  expect_no_allocation_in_xfer("rdma", MemoryKind::host);
}

}  // namespace
}  // namespace gpuwire::test
