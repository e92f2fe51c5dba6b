// The roce:// engine on Soft-RoCE, with itself and with rdma-core's programs.

#include <csignal>
#include <cstring>

#include "support/command.h"
#include "support/sent_scenario.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

Config roce_config(const std::vector<std::string>& overrides = {}) {
  return load_config("examples/roce.yaml", overrides);
}

Stream only(const char* end, const std::vector<std::string>& overrides = {}) {
  return Stream(roce_config(overrides), {.interfaces = {end}});
}

/// Sends packets in one burst, which `shape` may turn into a write or a read.
void post(TxQueue& queue, const std::vector<Bytes>& packets,
          const std::function<void(TxBurst&)>& shape) {
  TxBurst burst = queue.acquire(kMaxWait).value();
  for (const Bytes& packet : packets)
    copy_memory(burst.append(packet.size()), packet.data(), packet.size(), burst.memory());
  shape(burst);
  queue.send(std::move(burst));
  ASSERT_TRUE(queue.flush(kMaxWait));
}

TEST(RoceSender, ConnectsAndEachMethodArrives) {
  SKIP_OUTSIDE_VM();
  for (const MemoryKind kind : {MemoryKind::host, MemoryKind::device}) {
    for_each_sent_scenario(1, 1800, [&](SentScenario& scenario) {
      scenario.check_round_trip(
          scenario.config_for_socket({SocketMode::server, "roce://192.0.2.1:18996"}), kind);
    });
  }
}

struct Mode {
  const char* name;
  std::string transport;
  std::string kind;
};

class RoceModes : public testing::TestWithParam<Mode> {
 protected:
  void SetUp() override {
    SKIP_OUTSIDE_VM();
    const Mode& mode = GetParam();
    if (mode.kind != "host") SKIP_WITHOUT_GPU();
    stream_.emplace(roce_config({"interfaces.server.roce_config.transport_mode=" + mode.transport,
                                 "interfaces.client.roce_config.transport_mode=" + mode.transport,
                                 "interfaces.client.tx.queues.batch_size=4",
                                 "memory_regions.packets.kind=" + mode.kind,
                                 "memory_regions.outgoing.kind=" + mode.kind}));
    stream_->add_region({"window",
                         stream_->config().memory_regions[0].kind,
                         0,
                         4,
                         65536,
                         {MemoryAccess::rdma_read, MemoryAccess::rdma_write}});
  }

  std::optional<Stream> stream_;
};

TEST_P(RoceModes, MessagesOfAnySizeGoBothWays) {
  EXPECT_THAT(stream_->substitutions(), IsEmpty());
  std::vector<Bytes> messages;
  for (const std::size_t size : {0, 1, 16, 220, 221, 256, 257, 4096, 4097, 65536})
    messages.push_back(noise(size, size));
  for (int lap = 0; lap < 30; ++lap) {
    for (const auto& [from, to] : {std::pair("client", "server"), std::pair("server", "client")}) {
      send(stream_->tx(from), messages);
      const std::vector<Heard> heard = hear(stream_->rx(to), messages.size());
      ASSERT_TRUE(payloads_of(heard) == messages) << from;
      EXPECT_EQ(heard[0].connection, 1);
    }
  }
  stream_->stop();
  EXPECT_THAT(stream_->warnings(), IsEmpty());
}

TEST_P(RoceModes, WritesLandEndToEndAndOnlyRcReadsThemBack) {
  const ExposedMemory window = stream_->expose("server", "window");
  const RemoteMemory at{window.remote.address + 3, window.remote.key};
  const std::vector<Bytes> parts{noise(100, 1), noise(65536, 2), noise(5000, 3)};
  TxQueue& queue = stream_->tx("client");
  post(queue, parts, [&](TxBurst& burst) {
    burst.write_to(at);
    burst.set_immediate(0xfffffffe);
  });
  for (const std::uint32_t expected : {0xfffffffeU, 0xffffffffU, 0U}) {
    const Burst burst = stream_->rx("server").next(kMaxWait).value();
    EXPECT_EQ(burst.immediate(0), expected);
    EXPECT_EQ(burst.bytes(), 0);
  }
  Bytes held(100 + 65536 + 5000);
  copy_memory(held.data(), &window.memory[3], held.size(),
              stream_->config().memory_regions[0].kind);
  EXPECT_TRUE(held == parts[0] + parts[1] + parts[2]);

  post(queue, {Bytes(100), Bytes(65536), Bytes(5000)},
       [&](TxBurst& burst) { burst.read_from(at); });
  if (GetParam().transport == "RC") {
    EXPECT_TRUE(payloads_of(hear(stream_->rx("client"), 3)) == parts);
  } else {
    EXPECT_EQ(queue.counters().unsent, 3);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, RoceModes,
                         testing::Values(Mode{"Rc", "RC", "host"}, Mode{"Uc", "UC", "host"},
                                         Mode{"RcGpu", "RC", "device"}),
                         [](const auto& mode) { return mode.param.name; });

class Roce : public testing::Test {
 protected:
  void SetUp() override { SKIP_OUTSIDE_VM(); }
};

TEST_F(Roce, ServesTheReadsAndWritesOfRping) {
  SKIP_WITHOUT_PROGRAM("rping");
  Stream stream = only("server");
  Process rping(words("rping -c -a 192.0.2.1 -I 192.0.2.2 -p 18995 -C 5 -S 3000 -V -v"));
  TxQueue& tx = stream.tx("server");
  // It sends an address, a key and a size, all big-endian.
  const auto advertised = [&] {
    const Bytes words = hear(stream.rx("server"), 1).at(0).payload;
    RemoteMemory memory;
    for (int i = 0; i < 8; ++i) memory.address = memory.address << 8 | words.at(i);
    for (int i = 8; i < 12; ++i) memory.key = memory.key << 8 | words.at(i);
    return memory;
  };
  for (int ping = 0; ping < 5; ++ping) {
    post(tx, {Bytes(3000)}, [source = advertised()](TxBurst& burst) { burst.read_from(source); });
    const Bytes text = hear(stream.rx("server"), 1).at(0).payload;
    send(tx, {Bytes(16)});
    post(tx, {text}, [sink = advertised()](TxBurst& burst) { burst.write_to(sink); });
    send(tx, {Bytes(16)});
  }
  const Outcome outcome = rping.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("ping data: rdma-ping-4: "));
}

TEST_F(Roce, CallsRdmaServerUntilItIsThere) {
  SKIP_WITHOUT_PROGRAM("rdma_server");
  Stream stream = only("client");
  Process server(words("rdma_server -s 192.0.2.1 -p 18995"));
  send(stream.tx("client"), {noise(16, 1)});
  EXPECT_EQ(hear(stream.rx("client"), 1).at(0).payload.size(), 16);
  EXPECT_THAT(server.finish().out, HasSubstr("rdma_server: end 0"));
}

TEST_F(Roce, AServerTellsClientsApartAndOutlivesThem) {
  Stream server = only("server");
  for (std::uint32_t turn = 0; turn < 20; turn += 2) {
    std::array clients{only("client"), only("client")};
    std::array<std::uint32_t, 2> ids{};
    for (std::uint8_t i = 0; i < 2; ++i) {
      send(clients[i].tx("client"), {Bytes{i}});
      ids[i] = hear(server.rx("server"), 1).at(0).connection;
    }
    EXPECT_THAT(ids, testing::UnorderedElementsAre(turn + 1, turn + 2));
    post(server.tx("server"), {Bytes{7}}, [&](TxBurst& burst) { burst.set_connection(ids[0]); });
    EXPECT_THAT(payloads_of(hear(clients[0].rx("client"), 1)), ElementsAre(Bytes{7}));
  }
}

TEST_F(Roce, AClientThatIsKilledWhileTheServerWaitsForItHangsNothing) {
  Stream server = only("server");
  // With no receive queue, it leaves the server's NIC trying again for ever.
  Process client(gpuwire_with(words(
      "run examples/roce.yaml --mode client --seconds 100 --set interfaces.client.rx.queues=[] "
      "--set rdma_bench_client.iterations=0 --set interfaces.client.tx.queues.pacing_mbps=1")));
  hear(server.rx("server"), 1);
  TxQueue& queue = server.tx("server");
  TxBurst burst = queue.acquire(kMaxWait).value();
  burst.append(10);
  queue.send(std::move(burst));
  EXPECT_FALSE(queue.flush(200ms));
  client.signal(SIGKILL);
  EXPECT_TRUE(queue.flush(kMaxWait));
  EXPECT_EQ(queue.counters().unsent, 1);
}

TEST_F(Roce, ASlowConsumerSlowsTheSenderAndLosesNothing) {
  Stream stream(roce_config(
      {"memory_regions.packets.num_bufs=8", "interfaces.server.roce_config.rx_depth=2"}));
  std::vector<Bytes> messages;
  while (messages.size() < 200) messages.push_back(noise(1000, messages.size()));
  const std::jthread sender([&] { send(stream.tx("client"), messages); });
  std::this_thread::sleep_for(300ms);
  EXPECT_LT(stream.tx("client").counters().packets, messages.size());
  EXPECT_TRUE(payloads_of(hear(stream.rx("server"), messages.size())) == messages);
}

TEST_F(Roce, AWrongKeyOrTooLongAMessageEndsOnlyThatConnection) {
  Stream stream(roce_config({"interfaces.server.socket_config.max_payload_size=1000"}));
  TxQueue& queue = stream.tx("client");
  post(queue, {Bytes(8)}, [](TxBurst& burst) { burst.write_to({4096, 1}); });
  send(queue, {Bytes(1001)});
  EXPECT_EQ(queue.counters().unsent, 2);
  send(queue, {Bytes(1000)});
  EXPECT_EQ(hear(stream.rx("server"), 1).at(0).connection, 3);
  stream.stop();
  EXPECT_THAT(stream.warnings(), Contains(HasSubstr("'client' lost a connection")));
}

TEST_F(Roce, MessagesFeedAStageAndARecording) {
  const Scratch scratch;
  const std::string config =
      edited(scratch, "examples/tcp.yaml",
             {{", message_size: 8192", ""}, {"tcp://127.0.0.1", "roce://192.0.2.1"}});
  const Outcome outcome = run_gpuwire(
      {"run", config, "--portable", "--seconds", "3", "--record", scratch.path("out.pcap")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/rx/0/engine"], "roce");
  EXPECT_EQ(outcome.json["/rx/0/packets"], outcome.json["/tx/0/packets"]);
  EXPECT_GT(outcome.json.number("/reorder/0/verified_batches"), 0);
  EXPECT_GT(outcome.json.number("/record/packets"), 0);
}

TEST_F(Roce, BadSetUpIsRefusedInItsLayer) {
  const auto refusal = [](const std::string& address) {
    return error_of(
        [&] { only("server", {"interfaces.server.socket_config.local_addr=" + address}); });
  };
  EXPECT_THAT(refusal("roce://127.0.0.1:1"), HasSubstr("device: "));
  EXPECT_THAT(refusal("roce://0.0.0.0:1"), HasSubstr("is not the address of an RDMA device"));
  Stream first = only("server");
  EXPECT_THAT(refusal("roce://192.0.2.1:18995"), HasSubstr("is in use"));
  EXPECT_THAT(error_of([&] { first.expose("server", "packets"); }),
              HasSubstr("gives peers no access"));
}

}  // namespace
}  // namespace gpuwire::test
