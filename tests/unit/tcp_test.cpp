#include <netinet/tcp.h>

#include "support/captures.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Tcp : public testing::Test {
 protected:
  Config server(std::optional<std::uint32_t> message_size = {},
                Config config = burst_config()) const {
    config.stream_type = StreamType::socket;
    config.interfaces[0].address = "lo";
    config.interfaces[0].rx.flows[0].match = {};
    config.interfaces[0].socket_config = {.local_addr = "tcp://127.0.0.1:" + std::to_string(port_),
                                          .message_size = message_size};
    return config;
  }

  Config client() const {
    Config config = server(12);
    SocketConfig& socket = config.interfaces[0].socket_config.value();
    socket.mode = SocketMode::client;
    std::swap(socket.local_addr, socket.remote_addr);
    return config;
  }

  const std::uint16_t port_ = free_tcp_port();
};

TEST_F(Tcp, CarriesPlainBytesBothWays) {
  Stream stream(server());
  const Stray caller(port_);
  const Bytes sent = noise(50000, 1);
  caller.say(sent);
  Bytes got;
  while (got.size() < sent.size()) {
    for (const Heard& part : hear(stream.rx("port"), 1)) got = got + part.payload;
  }
  EXPECT_EQ(got, sent);
  send(stream.tx("port"), {noise(5, 2), noise(2000, 3)});
  EXPECT_EQ(bytes_of(caller.hear(2005)), noise(5, 2) + noise(2000, 3));
  EXPECT_EQ(stream.engine("port"), "tcp");
}

TEST_F(Tcp, KeepsTheMessagesOfSeveralConnectionsApart) {
  Stream stream(server(4));
  const Stray first(port_);
  const Stray second(port_);
  first.say(Bytes{1, 2});
  second.say(Bytes{5, 6, 7, 8, 9});
  const Heard early = hear(stream.rx("port"), 1).at(0);
  first.say(Bytes{3, 4});
  const Heard late = hear(stream.rx("port"), 1).at(0);
  EXPECT_EQ(early.payload, (Bytes{5, 6, 7, 8}));
  EXPECT_EQ(late.payload, (Bytes{1, 2, 3, 4}));
  EXPECT_EQ(late.connection, 1);
  EXPECT_EQ(early.connection, 2);

  TxBurst reply = stream.tx("port").acquire(kMaxWait).value();
  *reply.append(1) = std::byte{22};
  reply.set_connection(early.connection);
  stream.tx("port").send(std::move(reply));
  send(stream.tx("port"), {{11}});
  EXPECT_EQ(bytes_of(first.hear(1)), Bytes{11});
  EXPECT_EQ(bytes_of(second.hear(1)), Bytes{22});
  stream.stop();
  EXPECT_THAT(stream.warnings(), Contains(HasSubstr("stopped 1 bytes into a message")));
}

TEST_F(Tcp, AClientWaitsForItsServerAndCallsAgain) {
  Stream caller(client());
  for (std::uint32_t round = 0; round < 3; ++round) {
    Stream listener(server(12));
    send(listener.tx("port"), {counted(round)});
    EXPECT_THAT(payloads_of(hear(caller.rx("port"), 1)), ElementsAre(counted(round)));
    send(caller.tx("port"), {counted(round + 10)});
    EXPECT_THAT(payloads_of(hear(listener.rx("port"), 1)), ElementsAre(counted(round + 10)));
  }
  caller.stop();
  EXPECT_THAT(caller.warnings(), Contains(HasSubstr("connected 3 times")));
}

TEST_F(Tcp, AClientThatIsNeverAnsweredSaysSo) {
  Stream caller(client());
  TxBurst burst = caller.tx("port").acquire(kMaxWait).value();
  burst.append(1);
  caller.tx("port").send(std::move(burst));
  caller.stop();
  EXPECT_EQ(caller.tx("port").counters().unsent, 1);
  EXPECT_THAT(caller.warnings(), Contains(AllOf(HasSubstr("never reached"), HasSubstr("refused"))));
}

TEST_F(Tcp, AStalledConsumerLosesNothing) {
  Stream listener(server(12));
  Stream caller(client());
  std::vector<Bytes> messages;
  for (const std::uint32_t i : count_up(0, 20000)) messages.push_back(counted(i));
  const std::jthread sender([&] { send(caller.tx("port"), messages); });
  std::this_thread::sleep_for(100ms);
  EXPECT_LT(listener.rx("port").counters().packets, messages.size());
  EXPECT_TRUE(payloads_of(hear(listener.rx("port"), messages.size())) == messages);
}

TEST_F(Tcp, FeedsReorderAndCountsACutMessageAsMalformed) {
  Stream stream(server(12, loopback_config()));
  Stray(port_).say(counted(1) + counted(0) + counted(3) + counted(2) + Bytes{0, 0, 0, 4, 1});
  EXPECT_EQ(collect(stream.reorder("samples"), 1), expected_for({1, 0, 3, 2}).batches);
  EXPECT_TRUE(eventually([&] { return stream.rx("port").counters().packets == 5; }));
  stream.stop();
  EXPECT_EQ(stream.reorder("samples").counters().malformed, 1);
}

TEST_F(Tcp, GoesFromGpuMemoryToGpuMemory) {
  SKIP_WITHOUT_GPU();
  std::array configs{server(12), client()};
  for (Config& config : configs)
    config.memory_regions[0].kind = config.memory_regions[1].kind = MemoryKind::device;
  Stream listener(configs[0]);
  Stream caller(configs[1]);
  std::vector<Bytes> messages;
  for (const std::uint32_t i : count_up(0, 200)) messages.push_back(counted(i));
  send(caller.tx("port"), messages);
  EXPECT_EQ(payloads_of(hear(listener.rx("port"), messages.size())), messages);
}

TEST_F(Tcp, APortInUseIsNamed) {
  const Stream first(server());
  EXPECT_THAT(error_of([&] { Stream{server()}; }), HasSubstr(std::to_string(port_)));
}

TEST_F(Tcp, SocketOptionsReachLaterConnections) {
  Stream stream(server());
  stream.set_socket_option("port", IPPROTO_TCP, TCP_KEEPCNT, 11);
  const Stray caller(port_);
  caller.say(Bytes{1});
  ASSERT_EQ(hear(stream.rx("port"), 1).size(), 1);
  EXPECT_EQ(stream.socket_option("port", IPPROTO_TCP, TCP_KEEPCNT), 11);
  EXPECT_THAT(error_of([&] { stream.set_socket_option("port", IPPROTO_TCP, 9999, 1); }),
              HasSubstr("9999"));
  Stream wire(burst_config());
  EXPECT_THAT(error_of([&] { wire.socket_option("port", SOL_SOCKET, SO_RCVBUF); }),
              HasSubstr("has no socket"));
}

}  // namespace
}  // namespace gpuwire::test
