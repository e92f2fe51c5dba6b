#include "support/shared_files.h"

namespace gpuwire::test {
namespace {

TEST_F(SharedFiles, TcpreplayIntoAfXdpAndDpdkGivesTheDigests) {
  SKIP_OUTSIDE_VM();
  SKIP_WITHOUT_PROGRAM("tcpreplay");
  const auto wire = lay_veth(9200);
  for (const auto& [engine, address] :
       {std::pair("af_xdp", "wire1"),
        std::pair("dpdk", "'net_af_packet0,iface=wire1,framesz=10240,blocksz=40960'")}) {
    expect_digests(engine, address, "wire0 --pps 300", [](int, auto command) { return command; });
  }
}

TEST_F(SharedFiles, DaqirisRoceConfigRunsWithItsAddressesReplaced) {
  SKIP_OUTSIDE_VM();
  const Scratch scratch;
  const std::string config =
      edited(scratch, folder_ + "/daqiri-configs/daqiri_bench_rdma_tx_rx.yaml",
             {{"10.100.1.1", "192.0.2.2"}, {"10.100.3.1", "192.0.2.1"}});
  const Outcome outcome =
      run_gpuwire({"run", config, "--portable", "--seconds", "200", "--set",
                   "rdma_bench_server.iterations=3", "--set", "rdma_bench_client.iterations=3"});
  for (const std::string end : {"Server", "Client"}) {
    EXPECT_THAT(
        outcome.out,
        HasSubstr(
            end +
            " complete: sent_packets=3 recv_packets=3 sent_bytes=24000000 recv_bytes=24000000 "))
        << outcome.err;
  }
}

}  // namespace
}  // namespace gpuwire::test
