// The af_xdp and dpdk engines, on the software devices of the VM.

#include "conformance/suites/wires.h"
#include "support/command.h"
#include "support/sent_scenario.h"

namespace gpuwire::test {
namespace {

auto veth(std::size_t mtu) {
  return [mtu] { return lay_veth(mtu); };
}

INSTANTIATE_TEST_SUITE_P(
    Each, Wired,
    testing::Values(
        Wiring{"AfPacket", Engine::af_packet, "wire0", "wire1", 9000, MemoryKind::host, veth(9000)},
        Wiring{"AfXdp", Engine::af_xdp, "wire0", "wire1", 1500, MemoryKind::host, veth(1500)},
        Wiring{"AfXdpJumbo", Engine::af_xdp, "wire0", "wire1", 9000, MemoryKind::host, veth(9000)},
        Wiring{"AfXdpGpu", Engine::af_xdp, "wire0", "wire1", 9000, MemoryKind::device, veth(9000)},
        Wiring{"DpdkRing", Engine::dpdk, "net_ring0", "net_ring0", 9000, MemoryKind::host,
               veth(1500)},
        Wiring{"DpdkTap", Engine::dpdk, "dtap", "net_tap0,iface=dtap", 1500, MemoryKind::host,
               veth(1500), true}),
    name_of_wiring);

class AfXdp : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_OUTSIDE_VM();
    wire_ = lay_veth(1500);
  }

  static bool has_program() {
    return Process(words("ip link show wire1")).finish().out.find("xdp") != std::string::npos;
  }

  std::shared_ptr<void> wire_;
};

TEST_F(AfXdp, TakesExactlyItsFlowsAndLeavesTheRestToTheKernel) {
  const Config config = burst_config(
      {"interfaces.rx.flex_items={id: 0, offset: 4}",
       "interfaces.rx.flows=[{id: 1, match: {udp_dst: 2000-2002, udp_src: 1000}, action: {type: "
       "queue, id: 0}}, "
       "{id: 2, match: {ipv4_src: 10.0.0.9, ipv4_len: 128}, action: {type: queue, id: 0}}, "
       "{id: 3, match: {flex_item_id: 0, val: 0x11220000, mask: 0xffff0000}, action: {type: queue, "
       "id: 0}}, "
       "{id: 4, match: {udp_dst: 7}, actions: [{type: vlan_pop}, {type: queue, id: 0}]}]"});
  const Bytes plain(100);
  const Bytes marked = Bytes{0, 0, 0, 0, 0x11, 0x22} + plain;
  const std::vector<Bytes> ours{frame(plain),
                                frame(plain, {.dst_port = 2002, .vlan_tags = 2}),
                                frame(plain, {.ipv6 = true}),
                                frame(plain, {.options = 10}),
                                frame(plain, {.dst_port = 9, .src_ip = 0x0a000009}),
                                frame(marked, {.dst_port = 9}),
                                frame(plain, {.dst_port = 7, .vlan_tags = 1})};
  const std::vector<Bytes> others{frame(plain, {.dst_port = 2003}),
                                  frame(plain, {.src_port = 1001}),
                                  frame(Bytes(101), {.dst_port = 9, .src_ip = 0x0a000009}),
                                  frame(Bytes{0, 0, 0, 0, 0x11, 0x23} + plain, {.dst_port = 9}),
                                  frame(plain, {.dst_port = 7}),
                                  Bytes(60, 0xff)};
  // A packet socket sees what reaches the kernel's stack.
  Stream kernel(wired(burst_config({"interfaces.rx.flow_isolation=false"}), Engine::af_packet,
                      "wire0", "wire1"));
  Stream stream(wired(config, Engine::af_xdp, "wire0", "wire1"), {.interfaces = {"port"}});
  send(kernel.tx("sender"), others + ours + others);
  EXPECT_EQ(hear(stream.rx("port"), ours.size()).size(), ours.size());
  EXPECT_EQ(packets_of(hear(kernel.rx("port"), 2 * others.size())), others + others);
  stream.stop();
  EXPECT_EQ(accounted_for(stream.rx("port")), ours.size());
}

TEST_F(AfXdp, ItsProgramGoesEvenWithAKilledProcess) {
  Process receiver(
      gpuwire_with(words("run examples/af_packet.yaml --mode rx --seconds 100 --set engine=af_xdp "
                         "--set interfaces.receiver.address=wire1")));
  receiver.wait_for("running for");
  EXPECT_TRUE(has_program());
  EXPECT_THAT(error_of([] { Stream{wired(burst_config(), Engine::af_xdp, "wire0", "wire1")}; }),
              HasSubstr("no other XDP program"));
  receiver.signal(SIGKILL);
  receiver.finish();
  EXPECT_TRUE(eventually([] { return !has_program(); }));
}

TEST_F(AfXdp, AccountsBalanceWhenNobodyPolls) {
  Config config = wired(burst_config(), Engine::af_xdp, "wire0", "wire1");
  config.interfaces[0].rx.queues[0] = {.memory_regions = {"packets"},
                                       .poll_mode = PollMode::direct};
  Stream stream(config);
  for (int i = 0; i < 100; ++i) send(stream.tx("sender"), std::vector(32, frame(noise(50, 1))));
  stream.stop();
  EXPECT_GT(stream.rx("port").counters().dropped.at("kernel"), 0);
  EXPECT_EQ(accounted_for(stream.rx("port")), 3200);
}

TEST_F(AfXdp, SendingWaitsForALinkThatIsDown) {
  Stream stream(wired(burst_config(), Engine::af_xdp, "wire0", "wire1"));
  ASSERT_EQ(Process(words("ip link set wire0 down")).finish().status, 0);
  const std::jthread raises([] {
    std::this_thread::sleep_for(500ms);
    Process(words("ip link set wire0 up")).finish();
  });
  send(stream.tx("sender"), {frame(noise(50, 1))});
  EXPECT_EQ(hear(stream.rx("port"), 1).size(), 1);
  stream.stop();
  EXPECT_THAT(stream.warnings(), Contains(HasSubstr("sending waited for the link of wire0")));
}

TEST_F(AfXdp, ADriverWithoutXdpWorksTooAndTwoInterfacesShareItsPort) {
  const Outcome outcome =
      run_gpuwire(words("run examples/af_packet.yaml --seconds 1 --set engine=af_xdp"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("the kernel copies each frame"));
  EXPECT_GT(outcome.json.number("/rx/0/packets"), 0);
  EXPECT_EQ(accounted_for(outcome.json), outcome.json.number("/tx/0/packets"));

  Config both = wired(burst_config(), Engine::af_xdp, "wire1", "wire1");
  both.interfaces[1].rx = both.interfaces[0].rx;
  EXPECT_THAT(error_of([&] { Stream{both}; }),
              HasSubstr("config: interfaces 'port' and 'sender' both receive"));
}

TEST_F(AfXdp, AMissingPrivilegeIsNamedAndPortableDoesWithout) {
  const auto run = [](const std::string& flags) {
    return Process(words("setpriv --bounding-set -net_admin --inh-caps -net_admin") +
                   gpuwire_with(words(
                       "run examples/af_packet.yaml --seconds 0.1 --set engine=af_xdp" + flags)))
        .finish();
  };
  EXPECT_THAT(run("").err, AllOf(HasSubstr("error[system]"), HasSubstr("CAP_NET_ADMIN")));
  EXPECT_EQ(run(" --portable").json["/rx/0/engine"], "af_packet");
}

TEST(Dpdk, RefusesABadDeviceAndAPortThatIsTaken) {
  SKIP_OUTSIDE_VM();
  const auto config = [](const char* address) {
    return burst_config({std::string("interfaces.address=") + address});
  };
  EXPECT_THAT(error_of([&] { Stream{config("net_nonesuch0")}; }),
              HasSubstr("device: DPDK cannot use net_nonesuch0"));
  const Stream first(config("net_ring1"));
  EXPECT_EQ(first.engine("port"), "dpdk");
  EXPECT_THAT(error_of([&] { Stream{config("net_ring1")}; }), HasSubstr("is in use"));
}

TEST(Dpdk, ASenderOpensAPortOfItsOwnAndEachMethodArrives) {
  SKIP_OUTSIDE_VM();
  const std::shared_ptr<void> wire = lay_veth(1500);
  for (const MemoryKind kind : {MemoryKind::host, MemoryKind::device}) {
    for_each_sent_scenario(1, 600, [&](SentScenario& scenario) {
      Stream stream(scenario.config_for_frames(Engine::af_packet, "wire1", ""));
      const Config config =
          scenario.config_for_frames(Engine::dpdk, "net_af_packet0,iface=wire0", "");
      scenario.check_round_trip(stream, Sender(config, {.rate_gbps = kGentleGbps}), kind);
    });
  }
}

TEST(Dpdk, ASenderSharesTheStreamsPortAndEachMethodArrives) {
  SKIP_OUTSIDE_VM();
  for_each_sent_scenario(1, 1800, [](SentScenario& scenario) {
    Config config = scenario.config_for_frames(Engine::dpdk, "net_ring2", "");
    config.memory_regions = {{"outgoing", MemoryKind::host, 0, 1024, 2048}};
    config.interfaces[0].tx = {.accurate_send = true, .queues = {{.memory_regions = {"outgoing"}}}};
    Stream stream(config);
    scenario.check_round_trip(
        stream, Sender(config, {.through = StreamQueue{&stream, "port"}, .rate_gbps = kGentleGbps}),
        MemoryKind::host);
  });
}

TEST(Dpdk, RunsOnHugePages) {
  SKIP_OUTSIDE_VM();
  const auto reserve = [](const std::string& pages) {
    Process({"sh", "-c", "echo " + pages + " > /proc/sys/vm/nr_hugepages"}).finish();
  };
  reserve("128");
  const Outcome outcome = run_gpuwire(words("run examples/dpdk.yaml --seconds 1"));
  reserve("0");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, Not(HasSubstr("huge pages")));
  EXPECT_GT(outcome.json.number("/rx/0/packets"), 0);
  EXPECT_EQ(accounted_for(outcome.json), outcome.json.number("/tx/0/packets"));
}

}  // namespace
}  // namespace gpuwire::test
