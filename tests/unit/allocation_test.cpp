#include "support/allocations.h"
#include "support/sockets.h"

namespace gpuwire::test {
namespace {

TEST(DataPath, AllocatesNothingOnAnyThread) {
  const std::uint16_t port = free_port();
  expect_no_allocation(loopback_config(as_udp_server("127.0.0.1", port) +
                                       std::vector<std::string>{
                                           "interfaces.socket_config.remote_addr=udp://127.0.0.1:" +
                                           std::to_string(port)}),
                       counted(0, 96), 0);
}

TEST(DataPath, AllocatesNothingForTunnelsAndChecksums) {
  expect_no_allocation(
      loopback_config(
          {"interfaces.tx.queues.offloads=[tx_checksum]",
           "interfaces.tx.flows={id: 1, action: {type: tunnel_encap, tunnel: {type: gre}}}",
           "interfaces.rx.flows={id: 1, actions: [{type: tunnel_decap, tunnel: {type: gre}}, "
           "{type: queue, id: 0}]}"}),
      frame(counted(0, 96)), 42);
}

TEST(TimedLoopOfXfer, AllocatesNothingOnAnyThread) {
  for (const char* backend : {"shm", "tcp"})
    expect_no_allocation_in_xfer(backend, MemoryKind::host);
}

TEST(TimedLoopOfXfer, AllocatesNothingOnUcx) {
  const std::string error = error_of([] { expect_no_allocation_in_xfer("ucx", MemoryKind::host); });
  if (error.starts_with("build: ")) GTEST_SKIP() << error;
  EXPECT_EQ(error, "no error");
}

TEST(TimedLoopOfXfer, AllocatesNothingWithAGpu) {
  SKIP_WITHOUT_GPU();
  for (const char* backend : {"cuda-ipc", "tcp"})
    expect_no_allocation_in_xfer(backend, MemoryKind::device);
}

}  // namespace
}  // namespace gpuwire::test
