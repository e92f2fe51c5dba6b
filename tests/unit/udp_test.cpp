#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <filesystem>
#include <random>
#include <thread>

#include "base/thread.h"
#include "support/files.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Udp : public testing::Test {
 protected:
  Stream serve(const std::vector<std::string>& overrides = {},
               const std::string& host = "127.0.0.1") const {
    return Stream(burst_config(as_udp_server(host, port_) + overrides));
  }

  /// A stream that only sends, to `uri`.
  static Stream connect(const std::string& uri, const std::vector<std::string>& overrides = {}) {
    return Stream(
        burst_config(std::vector<std::string>{
                         "stream_type=socket", "interfaces.address=lo",
                         "interfaces.socket_config={mode: client, remote_addr: '" + uri + "'}"} +
                     overrides),
        {.direction = Direction::tx});
  }

  /// Sends trains and single datagrams of random sizes, some for no flow, and expects the rest.
  void expect_mixed_traffic(const std::vector<std::string>& overrides) const {
    Stream stream =
        serve(std::vector<std::string>{
                  "interfaces.rx.flex_items={id: 0, offset: 0}",
                  "interfaces.rx.flows.match={flex_item_id: 0, val: 0, mask: 0x80000000}"} +
              overrides);
    std::mt19937 random(3);
    const Peer peer;
    for (int round = 0; round < 60; ++round) {
      std::vector<Bytes> expected;
      for (int message = 0; message < 4; ++message) {
        const std::size_t size = 4 + random() % (random() % 2 == 0 ? 2045 : 200);
        const std::size_t count = round % 10 < 4 || random() % 3 == 0 ? 1 : 1 + random() % 20;
        Bytes train;
        for (std::size_t i = 0; i < count; ++i) {
          Bytes payload = noise(i + 1 == count ? 4 + random() % (size - 3) : size, random());
          payload[0] = random() % 5 == 0 ? 0x80 : 0;
          if (payload[0] == 0) expected.push_back(payload);
          train = std::move(train) + payload;
        }
        peer.send(port_, train, static_cast<int>(size));
      }
      ASSERT_EQ(payloads_of(hear(stream.rx("port"), expected.size())), expected)
          << "round " << round;
    }
  }

  const std::uint16_t port_ = free_port();
  const std::string uri_ = "udp://127.0.0.1:" + std::to_string(port_);
};

/// Runs `body` on a thread in a network namespace of its own, whose only interface is loopback.
bool in_private_network(int mtu, const std::function<void()>& body) {
  bool allowed = false;
  std::jthread([&] {
    allowed = unshare(CLONE_NEWNET) == 0;
    if (!allowed) return;
    const detail::FileDescriptor control(socket(AF_INET, SOCK_DGRAM, 0));
    ifreq request{{"lo"}, {}};
    request.ifr_mtu = mtu;
    ASSERT_EQ(ioctl(control.get(), SIOCSIFMTU, &request), 0);
    request.ifr_flags = IFF_UP | IFF_MULTICAST;
    ASSERT_EQ(ioctl(control.get(), SIOCSIFFLAGS, &request), 0);
    EXPECT_EQ(error_of(body), "no error");
  }).join();
  return allowed;
}

TEST_F(Udp, KeepsOrderAndBytesThroughTrainsAndSingleDatagrams) {
  for (const std::string size : {"1", "3", "16", "200"})
    expect_mixed_traffic({"interfaces.rx.queues.batch_size=" + size});
  expect_mixed_traffic({"interfaces.socket_config.gro=false"});
}

TEST_F(Udp, KeepsOrderAndBytesWhenStagingToAGpu) {
  SKIP_WITHOUT_GPU();
  for (const std::string size : {"3", "200"}) {
    expect_mixed_traffic(
        {"memory_regions.packets.kind=device", "interfaces.rx.queues.batch_size=" + size});
  }
}

TEST_F(Udp, TakesEmptyDatagramsAndCountsOversizeOnes) {
  Stream stream = serve({"interfaces.socket_config.max_payload_size=100"});
  const Peer peer;
  for (const std::size_t size : {0, 101, 60000, 100}) peer.send(port_, noise(size, 1));
  EXPECT_THAT(payloads_of(hear(stream.rx("port"), 2)), ElementsAre(Bytes{}, noise(100, 1)));
  EXPECT_EQ(stream.rx("port").counters().dropped.at("oversize"), 2);
}

TEST_F(Udp, SendsSeparateDatagramsToAnOrdinarySocket) {
  const Peer peer;
  std::vector<Bytes> payloads;
  for (const std::size_t size : {100, 100, 100, 7, 0, 0, 2048, 2048, 2048, 1})
    payloads.push_back(noise(size, payloads.size()));
  for (const std::string gso : {"true", "false"}) {
    Stream stream = connect("udp://localhost:" + std::to_string(peer.port()),
                            {"interfaces.socket_config.gso=" + gso});
    send(stream.tx("port"), payloads);
    for (const Bytes& payload : payloads) EXPECT_EQ(peer.receive(), payload);
  }
}

TEST_F(Udp, SendsFromGpuMemory) {
  SKIP_WITHOUT_GPU();
  const Peer peer("127.0.0.1", port_);
  Stream stream = connect(uri_, {"memory_regions.sent.kind=device"});
  send(stream.tx("port"), {noise(2000, 1), noise(5, 2)});
  EXPECT_EQ(peer.receive(), noise(2000, 1));
  EXPECT_EQ(peer.receive(), noise(5, 2));
}

TEST_F(Udp, CanReplyToWhoeverSpokeLast) {
  Stream stream = serve({"interfaces.socket_config.reply_to=last"});
  for (const std::uint8_t word : {1, 2}) {
    const Peer peer;
    peer.send(port_, {word});
    send(stream.tx("port"), payloads_of(hear(stream.rx("port"), 1)));
    EXPECT_THAT(peer.receive(), ElementsAre(word));
  }
}

TEST_F(Udp, AServerWithARemoteAddressHearsOnlyThatPeer) {
  const Peer peer;
  const Peer neighbour;
  const std::map<std::string, std::vector<Bytes>> expected{
      {"127.0.0.1:" + std::to_string(peer.port()), {{2}}},
      {"127.0.0.1", {{1}, {2}}},
      {"127.0.0.2", {}}};
  for (const auto& [address, heard] : expected) {
    Stream stream = serve({"interfaces.rx.flow_isolation=false",
                           "interfaces.socket_config.remote_addr=udp://" + address});
    neighbour.send(port_, {1});
    peer.send(port_, {2});
    stream.stop();
    EXPECT_EQ(payloads_of(hear(stream.rx("port"))), heard);
    EXPECT_EQ(stream.rx("port").counters().dropped.at("unmatched"), 2 - heard.size());
    EXPECT_THAT(stream.warnings(),
                Contains(HasSubstr("only its remote_addr")).Times(heard.size() == 2 ? 0 : 1));
  }
}

TEST_F(Udp, CountsAsUnsentWhatAServerWithNoPeerQueued) {
  Stream stream = serve();
  TxBurst burst = stream.tx("port").acquire(kMaxWait).value();
  burst.append(10);
  stream.tx("port").send(std::move(burst));
  stream.stop();
  EXPECT_EQ(stream.tx("port").counters().unsent, 1);
}

TEST_F(Udp, WorksOverIpv6AndHearsBothVersionsOnTheWildcard) {
  const bool allowed = in_private_network(65536, [&] {
    if (!std::filesystem::exists("/proc/net/if_inet6")) GTEST_SKIP() << "this kernel has no IPv6";
    Stream stream = serve({}, "::");
    Stream client = connect("udp://[::1]:" + std::to_string(port_));
    send(client.tx("port"), {{6}, {6}});
    Peer().send(port_, {4});
    EXPECT_THAT(payloads_of(hear(stream.rx("port"), 3)),
                testing::UnorderedElementsAre(Bytes{6}, Bytes{6}, Bytes{4}));
  });
  if (!allowed) GTEST_SKIP() << "a network namespace needs CAP_SYS_ADMIN";
}

TEST_F(Udp, GivesAMulticastGroupToEveryListener) {
  const bool allowed = in_private_network(65536, [&] {
    std::array listeners{serve({"interfaces.rx.flows.match={ipv4_dst: 239.1.2.3}"}, "239.1.2.3"),
                         serve({"interfaces.address=127.0.0.1"}, "239.1.2.3")};
    Stream client = connect("udp://239.1.2.3:" + std::to_string(port_));
    send(client.tx("port"), {{1}, {2}});
    for (Stream& listener : listeners)
      EXPECT_THAT(payloads_of(hear(listener.rx("port"), 2)), ElementsAre(Bytes{1}, Bytes{2}));
    EXPECT_THAT(error_of([&] { serve({"interfaces.address=nonesuch0"}, "239.1.2.3"); }),
                HasSubstr("device: "));
  });
  if (!allowed) GTEST_SKIP() << "a network namespace needs CAP_SYS_ADMIN";
}

TEST_F(Udp, SendsDatagramsAboveTheMtuWhereGsoIsRefused) {
  const bool allowed = in_private_network(1500, [&] {
    Stream stream = serve({"interfaces.rx.flows.match={ipv4_dst: 127.0.0.1}"}, "0.0.0.0");
    Stream client = connect(uri_);
    const std::vector<Bytes> payloads{noise(2000, 1), noise(2000, 2), noise(900, 3), noise(900, 4)};
    send(client.tx("port"), payloads);
    EXPECT_EQ(payloads_of(hear(stream.rx("port"), 4)), payloads);
  });
  if (!allowed) GTEST_SKIP() << "a network namespace needs CAP_SYS_ADMIN";
}

TEST_F(Udp, SteersFlowsToTheirQueuesInTheKernelOrInSoftware) {
  const std::array<Peer, 3> peers{Peer(), Peer(), Peer()};
  for (const std::string extra : {"ipv4_src: 127.0.0.1", "ipv4_len: 29"}) {
    const auto flow = [&](int index) {
      const std::string id = std::to_string(index);
      return "{id: " + id + ", action: {type: queue, id: " + id +
             "}, match: {udp_src: " + std::to_string(peers.at(index).port()) + ", " + extra + "}}";
    };
    Stream stream =
        serve({"interfaces.rx.queues=[{id: 1, memory_regions: packets}, {id: 0, memory_regions: "
               "packets}]",
               "interfaces.rx.flows=[" + flow(0) + ", " + flow(1) + "]"});
    for (std::uint8_t i = 0; i < 6; ++i) peers.at(i % 3).send(port_, {i});
    stream.stop();
    EXPECT_THAT(payloads_of(hear(stream.rx("port", 0))), ElementsAre(Bytes{0}, Bytes{3}));
    EXPECT_THAT(payloads_of(hear(stream.rx("port", 1))), ElementsAre(Bytes{1}, Bytes{4}));
    EXPECT_EQ(stream.rx("port", 1).counters().dropped.at("unmatched"), 2);
  }
}

TEST_F(Udp, PinsEachWorkerToItsCore) {
  const std::string core = std::to_string(detail::allowed_cores().back());
  Stream stream = serve({"interfaces.rx.queues.cpu_core=" + core});
  Peer().send(port_, {1});
  hear(stream.rx("port"), 1);
  std::vector<std::string> workers;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (read_text(task.path() / "comm") == "gw-rx0.0\n")
      workers.push_back(read_text(task.path() / "status"));
  }
  EXPECT_THAT(workers, ElementsAre(HasSubstr("Cpus_allowed_list:\t" + core + "\n")));
}

TEST_F(Udp, ReadsAtStopWhatArrivedWhileEarlierPacketsWaitedForRoom) {
  Stream stream = serve({"memory_regions.packets.num_bufs=64", "interfaces.socket_config.gro=false",
                         "interfaces.rx.queues.timeout_us=10000000"});
  const Peer peer;
  // The third group empties the socket and overfills the queue. The last stays in the socket.
  for (const std::size_t count : {30, 29, 20, 7}) {
    peer.send(port_, Bytes(count * 2000), 2000);
    std::this_thread::sleep_for(30ms);
  }
  const std::jthread reader([&] {
    std::this_thread::sleep_for(30ms);
    hear(stream.rx("port"));
  });
  stream.stop();
  const RxCounters seen = stream.rx("port").counters();
  EXPECT_EQ(seen.packets + seen.dropped.at("kernel") + seen.dropped.at("no_buffer"), 86);
}

TEST_F(Udp, CountsWhatTheKernelDropsWhileTheApplicationStalls) {
  constexpr std::uint64_t kSent = 20000;
  Stream stream = serve({"memory_regions.packets.num_bufs=64"});
  const Peer peer;
  for (std::uint64_t i = 0; i < kSent; ++i) peer.send(port_, Bytes(2000));
  const std::jthread reader([&] { hear(stream.rx("port")); });
  stream.stop();
  const RxCounters seen = stream.rx("port").counters();
  EXPECT_GT(seen.dropped.at("kernel"), 0);
  EXPECT_EQ(seen.packets + seen.dropped.at("kernel") + seen.dropped.at("no_buffer"), kSent);
}

TEST_F(Udp, ExplainsABusyPortAndAForeignAddress) {
  const Stream first = serve();
  EXPECT_THAT(error_of([&] { serve(); }), AllOf(HasSubstr("lifecycle: "), HasSubstr(uri_)));
  EXPECT_THAT(error_of([&] { serve({}, "192.0.2.1"); }),
              AllOf(HasSubstr("device: "), HasSubstr("192.0.2.1")));
}

TEST(UdpAccounts, CountWhatASlowStageHasLeftInTheSocketWhenItStops) {
  constexpr std::uint32_t kPackets = 30000;
  const std::uint16_t port = free_port();
  // Each short packet costs the stage a MiB of zeros.
  const std::string stage = "interfaces.rx.reorder_configs.";
  Stream stream(loopback_config(
      as_udp_server("127.0.0.1", port) +
      std::vector<std::string>{"memory_regions.packets.num_bufs=16K",
                               "memory_regions.batches.buf_size=4M",
                               "memory_regions.batches.num_bufs=16", stage + "packet_size=65000",
                               stage + "data_types={input_type: int4, output_type: fp64}"}));
  const std::jthread taker([&batches = stream.reorder("samples")] {
    while (!batches.ended()) batches.next(1s);
  });
  const Peer peer;
  for (std::uint32_t i = 0; i < kPackets; ++i) peer.send(port, counted(i));
  stream.stop();
  EXPECT_EQ(accounted_for(stream.rx("port")), kPackets);
}

}  // namespace
}  // namespace gpuwire::test
