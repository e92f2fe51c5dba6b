// The commands on Soft-RoCE, and their faults.

#include <csignal>

#include "support/command.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class RdmaCommand : public testing::Test {
 protected:
  void SetUp() override { SKIP_OUTSIDE_VM(); }

  /// As MORI's benchmark is started. Each rank finds its device by its address.
  static std::vector<std::string> rank(int number, const std::string& flags) {
    return gpuwire_with(words(
        "bench xfer --mem-type cpu --backend rdma --master-ip 192.0.2.1 --rank " +
        std::to_string(number) + " --self-ip 192.0.2." + std::to_string(number + 1) + " " + flags));
  }
  static Outcome run_ranks(const std::string& flags, const std::string& targets = "") {
    Process target(rank(1, flags + targets));
    return Process(rank(0, flags)).finish();
  }
  static constexpr const char* kEndless = "--iters 100000000";
};

TEST_F(RdmaCommand, MorisCommandLineIsValidatedForReadsAndWrites) {
  for (const std::string op : {"write", "read"}) {
    const Outcome outcome = run_ranks(
        "--op-type " + op +
        " --buffer-size 4096 --start_batch_size 1 --max_batch_size 64 --iters 5 --warmup-iters 1 "
        "--enable-sess --enable-batch-transfer --num-qp-per-transfer 2 --num-worker-threads 2 "
        "--post-batch-size 8 "
        "--max-send-wr 16 --max-cqe-num 4 --max-msg-sge 2 --poll_cq_mode " +
        (op == "read" ? "event" : "polling"));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const Json& json = outcome.json;
    EXPECT_EQ(json["/results/0/validated"], "true");
    EXPECT_EQ(json["/results/6/batch"], "64");
    EXPECT_EQ(json["/results/6/validated"], "true");
    EXPECT_GT(json.number("/results/6/limit_gb_per_s"), 0);
    EXPECT_EQ(json["/environment/nic"], "rxe0:1");
    EXPECT_EQ(json["/environment/peer/nic"], "rxe1:1");
    EXPECT_EQ(json["/environment/gid_index"], "1");
    EXPECT_EQ(json["/environment/mtu"], "4096");
    EXPECT_EQ(json["/settings/ignored_flags/0"], "absent");
    EXPECT_THAT(outcome.err, HasSubstr("rxe0 is a software device"));
  }
}

TEST_F(RdmaCommand, WritesAreTimedWithPercentiles) {
  for (const std::string bench : {"write-lat --iters 1000 --timeout-us 10000000",
                                  "write-bw --size 4096 --iters 50 --timeout-us 10000000"}) {
    const std::string common = "bench " + bench + " --warmup-iters 10 --gid-index 1 ";
    Process server(gpuwire_with(words(common + "-d rxe0 --listen 192.0.2.1")));
    const Outcome outcome = run_gpuwire(words(common + "-d rxe1 -c 192.0.2.1"));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(server.finish().status, 0);
    EXPECT_EQ(outcome.json["/results/0/transport"], "rdma");
    if (!bench.starts_with("write-lat")) continue;
    EXPECT_GE(outcome.json.number("/results/0/p999_us"), outcome.json.number("/results/0/p50_us"));
  }
}

TEST_F(RdmaCommand, AKilledPeerIsAConnectionError) {
  Process target(rank(1, kEndless));
  Process initiator(rank(0, kEndless));
  initiator.wait_for("software device");
  std::this_thread::sleep_for(2s);
  target.signal(SIGKILL);
  EXPECT_EQ(initiator.finish().json["/error/layer"], "connection");
}

TEST_F(RdmaCommand, ADownedLinkFailsARunAndRefusesTheNext) {
  Process target(rank(1, kEndless));
  Process initiator(rank(0, kEndless));
  initiator.wait_for("software device");
  std::this_thread::sleep_for(2s);
  // The two addresses are of one host, so only RDMA crosses the link.
  ASSERT_EQ(Process(words("ip link set roce1 down")).finish().status, 0);
  // By the NIC's own retries, not by the request's deadline.
  EXPECT_THAT(initiator.finish().err, HasSubstr("error[connection]: a transfer failed: peer_lost"));
  EXPECT_EQ(target.finish().json["/error/layer"], "connection");
  const Outcome next = run_gpuwire(words("bench xfer --local -d rxe1"));
  // Soft-RoCE's queue pair for connection management does not survive that.
  Process({"sh", "-c",
           "rdma link delete rxe1; ip link set roce1 up; rdma link add rxe1 type rxe netdev roce1"})
      .finish();
  EXPECT_THAT(next.err, HasSubstr("error[device]: the RDMA port rxe1:1 is DOWN"));
  EXPECT_TRUE(eventually(
      [] { return read_text("/sys/class/infiniband/rxe0/ports/1/state").ends_with("ACTIVE\n"); }));
}

TEST_F(RdmaCommand, AWrongGidIsNamed) {
  EXPECT_THAT(run_gpuwire(words("bench write-lat --local -d rxe0 --gid-index 7")).err,
              AllOf(HasSubstr("error[device]: rxe0:1 has no GID 7"), HasSubstr("1 (RoCE v2")));
  // It exists, but is IPv6 where the other side's is IPv4.
  EXPECT_THAT(run_ranks("--iters 5", " --gid-index 0").err,
              AllOf(HasSubstr("error[connection]"), HasSubstr("cannot reach the peer from GID")));
}

TEST_F(RdmaCommand, ALowMemlockLimitIsNamed) {
  const auto limited = [](const std::string& arguments) {
    return Process(words("prlimit --memlock=65536 setpriv --bounding-set -ipc_lock --inh-caps "
                         "-ipc_lock") +
                   gpuwire_with(words(arguments)))
        .finish()
        .err;
  };
  for (const char* arguments :
       {"bench xfer --local -d rxe0 --buffer-size 1M", "run examples/roce.yaml"})
    EXPECT_THAT(limited(arguments),
                AllOf(HasSubstr("error[system]"), HasSubstr("the memlock limit is 64 KiB")));
}

TEST_F(RdmaCommand, TheRoceExampleRunsAsItIs) {
  const Outcome outcome = run_gpuwire(words("run examples/roce.yaml --seconds 100"));
  EXPECT_THAT(
      outcome.out,
      AllOf(
          HasSubstr(
              "Server complete: sent_packets=0 recv_packets=100 sent_bytes=0 recv_bytes=6553600 "),
          HasSubstr("Client complete: sent_packets=100 recv_packets=0 ")))
      << outcome.err;
}

TEST_F(RdmaCommand, TheHardwareCheckSaysWhatPassedAndWhatDidNot) {
  const Scratch scratch;
  const std::string file = scratch.path("check.json");
  const Outcome outcome = Process({"env", "GPUWIRE=" + program("gpuwire"), "ITERS=10", "PEER=rxe1",
                                   "SECONDS_EACH=1", "scripts/hardware-check", "rxe0", file})
                              .finish();
  const Json result(read_text(file));
  EXPECT_EQ(outcome.status, 1);
  for (const std::string check :
       {"doctor", "xfer-write-cpu", "xfer-read-cpu", "write-lat-cpu", "roce-RC", "roce-UC",
        "roce-host", "af_packet-host-wire", "af_xdp-host-wire"})
    EXPECT_EQ(result["/checks/" + check + "/ok"], "true") << check << outcome.out;
  EXPECT_THAT(outcome.out,
              testing::ContainsRegex("roce-host: [0-9.]+ Gb/s, 0.0% copied, .* 0.0000% lost"));
  EXPECT_EQ(result["/checks/ibverbs-host/ok"], "false");
  EXPECT_THAT(result["/checks/ibverbs-host/result/error/message"],
              HasSubstr("not the Ethernet port of an RDMA NIC"));
}

}  // namespace
}  // namespace gpuwire::test
