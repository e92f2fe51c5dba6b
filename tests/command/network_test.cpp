// The engines between two network namespaces, against other projects' programs and the kernel.

#include "support/network.h"

#include <csignal>

#include "support/captures.h"
#include "support/streams.h"
#include "support/testing.h"
#include "support/tshark.h"

namespace gpuwire::test {
namespace {

class Network : public testing::Test {
 protected:
  void SetUp() override {
    if (!hosts_.ready()) GTEST_SKIP() << TwoHosts::kNeeds;
  }

  std::vector<std::string> run_on(int side, const std::string& arguments,
                                  const std::vector<std::string>& overrides = {}) const {
    return hosts_.on(side, gpuwire_with(words("run " + arguments) + setting(overrides)));
  }
  /// examples/af_packet.yaml, from side 0 to side 1.
  std::vector<std::string> sender(const std::string& seconds,
                                  const std::vector<std::string>& overrides = {}) const {
    return run_on(
        0,
        "examples/af_packet.yaml --mode tx --set interfaces.sender.address=veth0 --seconds " +
            seconds,
        overrides);
  }
  std::vector<std::string> receiver(const std::vector<std::string>& overrides = {}) const {
    return run_on(
        1,
        "examples/af_packet.yaml --mode rx --set interfaces.receiver.address=veth1 --seconds 100",
        overrides);
  }
  static Outcome end(Process& process) {
    process.signal(SIGINT);
    Outcome outcome = process.finish();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome;
  }
  /// Until side 0 has sent more.
  void await_traffic() const {
    const auto count = [&] {
      return std::stol(hosts_.shell(0, "cat /sys/class/net/veth0/statistics/tx_packets").out);
    };
    const long before = count();
    ASSERT_TRUE(eventually([&] { return count() > before + 100; }));
  }
  void await_port(int side, const std::string& port) const {
    ASSERT_TRUE(
        eventually([&] { return !hosts_.shell(side, "ss -Hlntu sport = :" + port).out.empty(); }));
  }

  TwoHosts hosts_;
  Scratch scratch_;
};

TEST_F(Network, TheAfPacketExampleRunsAsItIs) {
  const Outcome outcome = Process(run_on(0, "examples/af_packet.yaml --seconds 0.3")).finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/rx/0/engine"], "af_packet");
  EXPECT_GT(outcome.json.number("/rx/0/packets"), 0);
  EXPECT_EQ(accounted_for(outcome.json), outcome.json.number("/tx/0/packets"));
}

TEST_F(Network, PortableStandsAfPacketInForAnEngineThatIsAbsent) {
  const Json result =
      Process(run_on(0, "examples/af_packet.yaml --seconds 0.1 --portable", {"engine=ibverbs"}))
          .finish()
          .json;
  EXPECT_THAT(result["/substitutions/0"], HasSubstr("engine af_packet for ibverbs"));
  EXPECT_EQ(result["/rx/0/engine"], "af_packet");
}

TEST_F(Network, DirectQueuesWorkOnAfPacket) {
  const std::string direct = ".queues={id: 0, poll_mode: direct, memory_regions: packets}";
  const Outcome outcome =
      Process(hosts_.on(0, gpuwire_with(
                               words("bench raw-lat --config examples/af_packet.yaml --size "
                                     "64,1500 --iters 20 --warmup-iters 0 --timeout-us 5000000") +
                               setting({"interfaces.sender.tx" + direct,
                                        "interfaces.receiver.rx" + direct}))))
          .finish();
  EXPECT_EQ(outcome.json["/results/1/iterations"], "20") << outcome.err;
  EXPECT_EQ(outcome.json["/results/1/clock"], "kernel");
  EXPECT_EQ(outcome.json["/environment/transport"], "af_packet");
}

TEST_F(Network, AMissingPrivilegeIsNamedWithItsFix) {
  const Outcome outcome =
      Process(hosts_.on(0, words("setpriv --bounding-set -net_raw --inh-caps -net_raw") +
                               gpuwire_with(words("run examples/af_packet.yaml"))))
          .finish();
  EXPECT_EQ(outcome.json["/error/layer"], "system");
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("needs CAP_NET_RAW"), HasSubstr("setcap cap_net_raw+ep")));
}

TEST_F(Network, AccountsBalanceWhenTheReceiverStalls) {
  Process rx(receiver({"memory_regions.packets.num_bufs=256"}));
  rx.wait_for("running for");
  rx.freeze();
  const Outcome sent = Process(sender("1", {"interfaces.sender.tx.queues.pacing_mbps=0"})).finish();
  rx.signal(SIGCONT);
  const Outcome got = end(rx);
  EXPECT_GT(got.json.number("/rx/0/dropped/kernel"), 0);
  EXPECT_EQ(accounted_for(got.json), sent.json.number("/tx/0/packets"));
}

TEST_F(Network, AccountsBalanceWhenTheLinkGoesDownAndUp) {
  Process rx(receiver());
  rx.wait_for("running for");
  Process tx(sender("100"));
  await_traffic();
  ASSERT_EQ(hosts_.shell(0, "ip link set veth0 down && sleep 0.3 && ip link set veth0 up").status,
            0);
  await_traffic();
  const Outcome sent = end(tx);
  EXPECT_THAT(sent.err, HasSubstr("sending waited for the link of veth0"));
  EXPECT_EQ(accounted_for(end(rx).json), sent.json.number("/tx/0/packets"));
}

TEST_F(Network, AReceiverGoesOnAfterItsOwnLinkWasDown) {
  Process rx(receiver());
  rx.wait_for("running for");
  ASSERT_EQ(hosts_.shell(1, "ip link set veth1 down && ip link set veth1 up").status, 0);
  Process tx(sender("100"));
  await_traffic();
  const Outcome sent = end(tx);
  const Outcome got = end(rx);
  EXPECT_THAT(got.err, HasSubstr("veth1 was down for a time"));
  EXPECT_EQ(accounted_for(got.json), sent.json.number("/tx/0/packets"));
}

TEST_F(Network, AFrameAboveTheMtuIsCountedAndExplained) {
  hosts_.shell(0, "ip link set veth0 mtu 600");
  const Outcome outcome = Process(sender("0.1")).finish();
  EXPECT_EQ(outcome.json["/tx/0/packets"], "0");
  EXPECT_GT(outcome.json.number("/tx/0/unsent"), 0);
  EXPECT_THAT(outcome.err, HasSubstr("whose MTU is 600"));
}

TEST_F(Network, RssAndTunnelsCrossARealLink) {
  for (const std::string name : {"rss", "tunnels"}) {
    const auto on_veth = [&](int side, const std::string& flags) {
      const std::string address = "address: veth" + std::to_string(side);
      return run_on(
          side,
          edited(scratch_, "examples/" + name + ".yaml", {{"address: loopback", address}}) + flags);
    };
    Process rx(on_veth(1, " --mode rx --seconds 100"));
    rx.wait_for("running for");
    double sent =
        Process(on_veth(0, " --mode tx --seconds 0.2")).finish().json.number("/tx/0/packets");
    const Json got = end(rx).json;
    for (int queue = 0; queue < 4; ++queue) {
      EXPECT_GT(got.number("/rx/" + std::to_string(queue) + "/packets"), 0) << name << queue;
      sent -= accounted_for(got, queue);
    }
    EXPECT_EQ(got["/rx/0/dropped/unmatched"], "0") << name;
    EXPECT_EQ(sent, 0) << name;
  }
}

TEST_F(Network, TheKernelsVxlanDeviceTalksBothWays) {
  SKIP_WITHOUT_PROGRAM("socat");
  SKIP_WITHOUT_PROGRAM("tshark");
  // Side 1 is the kernel's end. gpuwire is 198.51.100.1, behind 192.0.2.1.
  if (hosts_
          .shell(1,
                 "ip link add vx address 02:00:00:00:01:02 type vxlan id 42 remote 192.0.2.1 local "
                 "192.0.2.2 dstport 4789 udpcsum")
          .status != 0)
    GTEST_SKIP() << "this kernel has no VXLAN";
  ASSERT_EQ(hosts_
                .shell(1,
                       "echo 1 > /proc/sys/net/ipv6/conf/vx/disable_ipv6; ip address add "
                       "192.0.2.2/24 dev veth1 && "
                       "ip address add 198.51.100.2/24 dev vx && ip link set vx up && "
                       "ip neighbour add 192.0.2.1 lladdr 02:00:00:00:00:01 dev veth1 && "
                       "ip neighbour add 198.51.100.1 lladdr 02:00:00:00:01:01 dev vx")
                .status,
            0);
  const Process echo(hosts_.on(1, words("socat UDP4-LISTEN:4097 PIPE")));
  await_port(1, "4097");

  const std::string file = scratch_.path("replies.pcap");
  const std::string capture = scratch_.write(
      "in.pcap",
      capture_of({Bytes{2, 0, 0, 0, 1, 2, 2, 0, 0, 0, 1, 1, 8, 0} +
                  ip_packet({'p', 'i', 'n', 'g', '!'}, {4096, 4097, 0xc6336401, 0xc6336402})}));
  const std::string config = edited(scratch_, "examples/tunnels.yaml",
                                    {{"address: loopback", "address: veth0"},
                                     {"tunnel: *vxlan", "tunnel: {type: vxlan, vni: 42}"}});
  Process rx(run_on(0, config + " --mode rx --seconds 100 --record " + file));
  rx.wait_for("running for");
  ASSERT_EQ(Process(run_on(0, config + " --mode tx --replay " + capture)).finish().status, 0);
  EXPECT_TRUE(eventually([&] { return read_text(file).find("ping!") != std::string::npos; }));
  EXPECT_EQ(end(rx).json["/rx/1/bytes"], "47");
  EXPECT_THAT(tshark(file, "vxlan.vni ip.src ip.checksum.status udp.checksum.status"),
              ElementsAre("42\t192.0.2.2,198.51.100.2\t1,1\t1,1"));
}

/// Side 0 serves at `scheme`://10.77.0.1:7000, and side 1 calls it.
std::string socket_bench_yaml(const std::string& scheme) {
  const std::string queues = R"(
      rx: {queues: [{id: 0, batch_size: 1, memory_regions: [all]}]}
      tx: {queues: [{id: 0, batch_size: 1, memory_regions: [all]}]})";
  const std::string where = scheme + "://10.77.0.1:7000";
  const std::string bench = "send: true, receive: true, iterations: 3, message_size: 8}\n";
  return R"(gpuwire:
  cfg:
    stream_type: socket
    memory_regions: [{name: all, kind: host, num_bufs: 256, buf_size: 2048}]
    interfaces:
    - name: server
      socket_config: {mode: server, local_addr: ")" +
         where + "\"}" + queues + R"(
    - name: client
      socket_config: {mode: client, remote_addr: ")" +
         where + "\"}" + queues + "\nsocket_bench_server: {server: true, " + bench +
         "socket_bench_client: {server: false, " + bench;
}

TEST_F(Network, SocatTalksToEitherEndOfTcpAndUdp) {
  SKIP_WITHOUT_PROGRAM("socat");
  const std::string words_file = scratch_.write("words", "twenty-four bytes of it.");
  const std::string heard = scratch_.path("heard");
  for (const std::string scheme : {"tcp", "udp"}) {
    for (const bool serves : {true, false}) {
      SCOPED_TRACE(scheme + (serves ? " server" : " client"));
      const std::string said = scratch_.path("said");
      scratch_.write("heard", "");
      const auto socat = hosts_.on(
          serves ? 1 : 0,
          {"socat", "-b8", "-t60",
           scheme + (serves ? "4:10.77.0.1:7000,shut-none" : "4-listen:7000,reuseaddr,shut-none"),
           "OPEN:" + words_file + "!!OPEN:" + heard});
      const auto ours =
          run_on(serves ? 0 : 1, scratch_.write("c.yaml", socket_bench_yaml(scheme)) +
                                     " --seconds 20 --record-format raw --record " + said +
                                     (serves ? " --mode server" : " --mode client"));
      Process first(serves ? ours : socat);
      await_port(0, "7000");
      Process second(serves ? socat : ours);
      const Outcome outcome = (serves ? first : second).finish();
      EXPECT_THAT(
          outcome.out,
          HasSubstr("complete: sent_packets=3 recv_packets=3 sent_bytes=24 recv_bytes=24 seconds="))
          << outcome.err;
      EXPECT_EQ(read_text(said), read_text(words_file));
      ASSERT_TRUE(eventually([&] { return read_bytes(heard).size() == 24; }));
      EXPECT_EQ(read_bytes(heard)[19], 2);  // Each message starts with its number.
    }
  }
}

TEST_F(Network, AUdpServerWithNoPeerWaitsQuietly) {
  const Outcome outcome = Process(run_on(0, scratch_.write("c.yaml", socket_bench_yaml("udp")) +
                                                " --mode server --seconds 0.3"))
                              .finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("Server complete: sent_packets=0 recv_packets=0 "));
  EXPECT_EQ(outcome.json["/tx/0/unsent"], "0");
  EXPECT_EQ(outcome.json["/warnings/0"], "no packets were received");
  EXPECT_EQ(outcome.json["/warnings/1"], "absent");
}

TEST_F(Network, TsharkFollowsARecordedTcpStream) {
  SKIP_WITHOUT_PROGRAM("tshark");
  const std::string file = scratch_.path("out.pcap");
  const std::string config = scratch_.write("c.yaml", socket_bench_yaml("tcp"));
  Process client(run_on(1, config + " --mode client"));
  ASSERT_EQ(
      Process(
          run_on(
              0,
              config +
                  " --mode server --set interfaces.server.socket_config.message_size=8 --record " +
                  file))
          .finish()
          .status,
      0);
  EXPECT_THAT(tshark(file, "ip.src tcp.seq tcp.checksum.status"),
              ElementsAre("10.77.0.2\t1\t1", "10.77.0.2\t9\t1", "10.77.0.2\t17\t1"));
}

}  // namespace
}  // namespace gpuwire::test
