// Which queue a packet reaches, with the queues as they start and as they are changed.

#include <sched.h>

#include "engines/udp/udp_link.h"
#include "packet/rss.h"
#include "support/captures.h"
#include "support/network.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"
#include "support/views.h"

namespace gpuwire::test {
namespace {

using detail::FlowKey;

FlowKey key_of(const char* src, std::uint16_t src_port, const char* dst, std::uint16_t dst_port) {
  const Bytes bytes = frame(
      {}, {src_port, dst_port, detail::parse_ipv4(src).value(), detail::parse_ipv4(dst).value()});
  return view_of(bytes).key;
}

// The values are from Microsoft's "Verifying the RSS Hash Calculation".
TEST(Rss, GivesThePublishedHashes) {
  EXPECT_EQ(rss_hash(key_of("66.9.149.187", 2794, "161.142.100.80", 1766)), 0x51ccc178);
  EXPECT_EQ(rss_hash(key_of("199.92.111.2", 14230, "65.69.140.83", 4739)), 0xc626b0ea);
  EXPECT_EQ(rss_hash(key_of("24.19.198.95", 12898, "12.22.207.184", 38024)), 0x5c2b394a);
  EXPECT_EQ(rss_hash(key_of("38.27.205.30", 48228, "209.142.163.6", 2217)), 0xafc7327f);
  EXPECT_EQ(rss_hash(key_of("153.39.163.191", 44251, "202.188.127.2", 1303)), 0x10e828a2);
  EXPECT_EQ(rss_hash(key_of("66.9.149.187", 0, "161.142.100.80", 0)), 0x323e8fc2);
}

Config spread_over(int queues, const std::vector<std::string>& overrides = {}) {
  Config config = burst_config(overrides);
  RxConfig& rx = config.interfaces[0].rx;
  rx.flows[0].actions = {{.ids = {0}}};
  for (int id = 1; id < queues; ++id) {
    rx.queues.emplace_back(rx.queues[0]).id = id;
    rx.flows[0].actions[0].ids.push_back(id);
  }
  return config;
}

TEST(Rss, SpreadsAFlowByItsHashAndTagsIt) {
  // Nobody reads until the end, so there has to be a burst for each packet.
  Stream stream(spread_over(3, {"interfaces.rx.queues.batch_size=1"}));
  std::array<std::vector<Bytes>, 3> expected;
  for (std::uint16_t port = 0; port < 90; ++port) {
    const Bytes packet = frame(counted(port), {.src_port = port});
    expected.at(rss_hash(key_of("10.0.0.1", port, "10.0.0.2", 2000)) % 128 % 3).push_back(packet);
    send(stream.tx("port"), {packet});
  }
  stream.stop();
  for (int queue = 0; queue < 3; ++queue) {
    const std::vector<Heard> heard = hear(stream.rx("port", queue));
    ASSERT_GT(heard.size(), 10);
    EXPECT_EQ(packets_of(heard), expected.at(queue));
    EXPECT_EQ(heard[0].flow_id, 1);
  }
}

TEST(Rss, TheKernelChoosesTheSocketThatSoftwareWould) {
  for (const int queues : {2, 3, 4, 7}) {
    const std::uint16_t port = free_port();
    const InterfaceConfig interface =
        spread_over(queues, as_udp_server("127.0.0.1", port)).interfaces[0];
    detail::Diagnostics diagnostics;
    detail::UdpLink link(interface, false, diagnostics);
    std::vector<std::unique_ptr<detail::RxEngine>> sources;
    detail::NetworkLink::Steering steering;
    for (int id = 0; id < queues; ++id) {
      sources.push_back(link.add_source({1 << 20, 2048}));
      steering.source_of[id] = id;
    }
    link.steer(detail::FlowTable(interface.rx), steering);
    for (int i = 0; i < 20; ++i) {
      const Peer peer;
      peer.send(port, counted(1));
      const std::size_t choice =
          rss_choice(key_of("127.0.0.1", peer.port(), "127.0.0.1", port), queues);
      ASSERT_EQ(sources[choice]->receive({}, detail::deadline_after(kMaxWait)).packets.size(), 1);
    }
  }
}

Bytes ecpri(std::uint8_t type, std::uint16_t id, const Bytes& tag = {}) {
  return Bytes(12, 2) + tag + Bytes{0xae, 0xfe, 0x10, type, 0, 44} + big_endian(id, 2) + Bytes(42);
}

TEST(Ecpri, TheExampleSortsByMessageTypeAndId) {
  Config config = load_config("examples/ecpri.yaml");
  config.interfaces[0].tx.queues = {{.memory_regions = {"packets"}}};
  Stream stream(config);
  const Bytes tagged = ecpri(0, 1, {0x81, 0, 0, 5});
  send(stream.tx("fronthaul"),
       {ecpri(0, 0), ecpri(0, 1), ecpri(0, 2), ecpri(2, 9), ecpri(5, 0), tagged, frame({0, 0})});
  stream.stop();
  EXPECT_THAT(packets_of(hear(stream.rx("fronthaul", 0))), ElementsAre(ecpri(0, 0)));
  EXPECT_THAT(packets_of(hear(stream.rx("fronthaul", 1))), ElementsAre(ecpri(0, 1), tagged));
  EXPECT_THAT(packets_of(hear(stream.rx("fronthaul", 2))), ElementsAre(ecpri(2, 9)));
  EXPECT_EQ(stream.rx("fronthaul").counters().dropped["unmatched"], 3);
}

FlowConfig from_port(std::uint16_t port, int queue) {
  return {.id = 100U + queue, .match = {.udp_src = PortRange{port}}, .actions = {{.id = queue}}};
}

QueueConfig queue_in(const std::string& region, int id) {
  return {.id = id, .memory_regions = {region}, .batch_size = 8, .timeout_us = 200};
}

/// One flow runs throughout, while a second comes and goes with its queue and its region.
void expect_no_loss_under_changes(Stream& stream, MemoryKind kind,
                                  std::array<std::uint16_t, 2> ports,
                                  const std::function<void(int, const Bytes&)>& send_on) {
  stream.add_region({"steady", kind, 0, 256, 256});
  RxQueue& steady = stream.add_rx_queue("port", queue_in("steady", 0));
  stream.add_rx_flow("port", from_port(ports[0], 0));
  std::atomic<std::uint32_t> sent{0};
  std::jthread traffic([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::vector<Bytes> payloads;
      for (int i = 0; i < 20; ++i) send_on(0, payloads.emplace_back(counted(sent++)));
      // Two workers may both deliver to a queue during a change.
      ASSERT_THAT(payloads_of(hear(steady, 20)), testing::UnorderedElementsAreArray(payloads));
    }
  });
  for (std::uint32_t round = 0; round < 15; ++round) {
    stream.add_region({"brief", kind, 0, 64, 256});
    RxQueue& brief = stream.add_rx_queue("port", queue_in("brief", 1));
    stream.add_rx_flow("port", from_port(ports[1], 1));
    send_on(1, counted(round));
    const std::vector<Heard> heard = hear(brief, 1);
    ASSERT_THAT(payloads_of(heard), ElementsAre(counted(round)));
    EXPECT_EQ(heard[0].flow_id, 101);
    stream.remove_rx_flow("port", 101);
    stream.remove_rx_queue("port", 1);
    EXPECT_TRUE(brief.ended());
    stream.remove_region("brief");
  }
  traffic = {};
  stream.stop();
  EXPECT_GT(sent, 0);
  EXPECT_EQ(steady.counters().packets, sent);
  EXPECT_EQ(accounted_for(steady), sent);
}

/// On an interface that hears what it sends.
void change_with_frames(const std::string& address, MemoryKind kind) {
  Stream stream(
      Config{.interfaces = {{.name = "port", .address = address, .rx = {.flow_isolation = true}}}});
  stream.add_region({"out", kind, 0, 256, 256});
  TxQueue& out = stream.add_tx_queue("port", {.memory_regions = {"out"}, .batch_size = 8});
  expect_no_loss_under_changes(stream, kind, {0, 1}, [&](int flow, const Bytes& payload) {
    send(out, {frame(payload, {.src_port = static_cast<std::uint16_t>(flow)})});
  });
}

TEST(LiveChanges, OtherFlowsLoseNothingOnLoopback) {
  change_with_frames("loopback", MemoryKind::host);
}

TEST(LiveChanges, OtherFlowsLoseNothingOnAfPacket) {
  if (!TwoHosts().ready()) GTEST_SKIP() << TwoHosts::kNeeds;
  std::jthread([] {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);  // For this thread, and those that it starts.
    ASSERT_EQ(Process(words("ip link set lo up")).finish().status, 0);
    change_with_frames("lo", MemoryKind::host);
  }).join();
}

TEST(LiveChanges, OtherFlowsLoseNothingOnAGpu) {
  SKIP_WITHOUT_GPU();
  change_with_frames("loopback", MemoryKind::device);
}

TEST(LiveChanges, OtherFlowsLoseNothingOnUdp) {
  const std::uint16_t port = free_port();
  Stream stream(Config{
      .stream_type = StreamType::socket,
      .interfaces = {
          {.name = "port",
           .socket_config = SocketConfig{.local_addr = "udp://127.0.0.1:" + std::to_string(port)},
           .rx = {.flow_isolation = true}}}});
  const std::array<Peer, 2> peers{Peer(), Peer()};
  expect_no_loss_under_changes(
      stream, MemoryKind::host, {peers[0].port(), peers[1].port()},
      [&](int flow, const Bytes& payload) { peers.at(flow).send(port, payload); });
}

TEST(LiveChanges, ABadOneIsRefusedAndChangesNothing) {
  Stream stream(loopback_config());
  EXPECT_THAT(error_of([&] { stream.remove_region("packets"); }), HasSubstr("packets"));
  EXPECT_THAT(error_of([&] { stream.remove_rx_queue("port", 0); }), HasSubstr("config: "));
  EXPECT_THAT(error_of([&] { stream.remove_rx_flow("port", 1); }), HasSubstr("config: "));
  EXPECT_THAT(error_of([&] { stream.remove_rx_flow("port", 9); }),
              HasSubstr("no receiving flow 9"));
  EXPECT_THAT(error_of([&] { stream.add_rx_flow("port", from_port(1, 5)); }), HasSubstr("5"));
  EXPECT_THAT(error_of([&] { stream.add_rx_queue("port", queue_in("packets", 0)); }),
              HasSubstr("config: "));
  EXPECT_THAT(error_of([&] { stream.add_rx_queue("pork", queue_in("packets", 1)); }),
              HasSubstr("no interface named 'pork'"));
  send(stream.tx("port"), counted_frames({0, 1, 2, 3}));
  EXPECT_EQ(collect(stream.reorder("samples"), 1), expected_for({0, 1, 2, 3}).batches);
  stream.stop();
  EXPECT_THAT(error_of([&] { stream.remove_tx_queue("port", 0); }), HasSubstr("has stopped"));
}

TEST(LiveChanges, ABurstOutlivesItsQueueAndRegion) {
  Stream stream(burst_config());
  send(stream.tx("port"), counted_frames({7}));
  const Burst burst = stream.rx("port").next(kMaxWait).value();
  stream.remove_rx_flow("port", 1);
  stream.remove_rx_queue("port", 0);
  stream.remove_region("packets");
  EXPECT_EQ(bytes_of(burst.payload(0)), counted(7));
}

TEST(LiveChanges, SendQueuesAndTheirFlowsComeAndGo) {
  Stream stream(burst_config());
  TxQueue& second = stream.add_tx_queue("port", {.id = 1, .memory_regions = {"sent"}});
  stream.add_tx_flow("port", {.id = 5, .actions = {{.type = ActionType::vlan_push, .vlan_id = 9}}});
  send(second, counted_frames({0}));
  stream.remove_tx_flow("port", 5);
  send(second, counted_frames({1}));
  stream.remove_tx_queue("port", 1);
  EXPECT_FALSE(second.acquire(0s));
  EXPECT_EQ(second.counters().packets, 2);
  const std::vector<Heard> heard = hear(stream.rx("port"), 2);
  ASSERT_EQ(heard.size(), 2);
  EXPECT_EQ(heard[0].packet.size(), heard[1].packet.size() + 4);
}

}  // namespace
}  // namespace gpuwire::test
