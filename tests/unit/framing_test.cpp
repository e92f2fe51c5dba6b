// What happens to a frame between the application and the wire: split, tags, tunnels, checksums.

#include "support/captures.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// 42 bytes of each packet go to the host in both directions, and the rest to `kind`.
Config split(Config config, MemoryKind kind) {
  config.memory_regions[0].kind = config.memory_regions[1].kind = kind;
  config.memory_regions.push_back({"heads", MemoryKind::host, 0, 2048, 42});
  config.interfaces[0].tx.queues[0].memory_regions = {"heads", "sent"};
  config.interfaces[0].rx.queues[0].memory_regions = {"heads", "packets"};
  return config;
}

void expect_split(MemoryKind kind) {
  Stream stream(split(burst_config(), kind));
  std::vector<Bytes> payloads;
  std::vector<Bytes> frames;
  frames.reserve(100);
  for (std::size_t i = 0; i < 100; ++i)
    frames.push_back(frame(payloads.emplace_back(noise(i * 20, i))));
  send(stream.tx("port"), frames);
  const std::vector<Heard> heard = hear(stream.rx("port"), frames.size());
  EXPECT_EQ(packets_of(heard), frames);
  EXPECT_EQ(payloads_of(heard), payloads);

  send(stream.tx("port"), {frames[5]});
  const Burst burst = stream.rx("port").next(kMaxWait).value();
  ASSERT_EQ(burst.segments(), 2);
  EXPECT_EQ(burst.memory(0), MemoryKind::host);
  EXPECT_EQ(burst.memory(1), kind);
  EXPECT_EQ(burst.packets(0)[0].size, 42);
  EXPECT_EQ(burst.packets(1)[0].size, 100);
  EXPECT_EQ(burst.bytes(), 142);
}

void expect_split_reorder(MemoryKind kind) {
  Config config = split(loopback_config(), kind);
  config.memory_regions[2].kind = kind;
  Stream stream(config);
  const std::vector<std::uint32_t> counters{0, 2, 1, 5, 3, 4, 7, 8};
  send(stream.tx("port"), counted_frames(counters));
  stream.stop();
  EXPECT_EQ(collect(stream.reorder("samples")), expected_for(counters).batches);
}

TEST(Split, WorksInBothDirectionsAndWithReorder) {
  expect_split(MemoryKind::host);
  expect_split_reorder(MemoryKind::host);
}

TEST(Split, PutsThePayloadOnAGpu) {
  SKIP_WITHOUT_GPU();
  expect_split(MemoryKind::device);
  expect_split_reorder(MemoryKind::device);
}

Bytes bytes_between(const Bytes& bytes, std::ptrdiff_t first, std::ptrdiff_t end) {
  return {bytes.begin() + first, bytes.begin() + end};
}

/// 0xffff if the bytes hold their own checksum.
std::uint32_t ones_complement_sum(const Bytes& bytes) {
  std::uint32_t sum = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) sum += bytes[i] << (i % 2 == 0 ? 8 : 0);
  return (sum - 1) % 0xffff + 1;
}

bool has_good_checksums(const Bytes& frame) {
  const Bytes udp = bytes_between(frame, 34, std::ssize(frame));
  return ones_complement_sum(bytes_between(frame, 14, 34)) == 0xffff &&
         ones_complement_sum(bytes_between(frame, 26, 34) + Bytes{0, 17} +
                             big_endian(udp.size(), 2) + udp) == 0xffff;
}

TEST(Checksums, AreFilledInAtEveryLength) {
  Stream stream(burst_config({"interfaces.tx.queues.offloads=[tx_checksum]"}));
  for (std::size_t size = 0; size < 70; ++size) {
    send(stream.tx("port"), {frame(size % 3 == 0 ? Bytes(size, 0xff) : noise(size, size))});
    EXPECT_TRUE(has_good_checksums(hear(stream.rx("port"), 1).at(0).packet)) << size;
  }
}

void expect_tunnels(const std::string& kind) {
  Stream stream(load_config("examples/tunnels.yaml", {"memory_regions.outgoing.kind=" + kind,
                                                      "memory_regions.packets.kind=" + kind,
                                                      "interfaces.sender.tx.queues.offloads=[]"}),
                {.tap = true});
  const Bytes macs{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1};
  for (std::uint16_t queue = 0; queue < 4; ++queue) {
    SCOPED_TRACE(queue);
    const Bytes inner =
        frame(noise(101, queue), {.dst_port = static_cast<std::uint16_t>(4096 + queue)});
    const Bytes after_macs = bytes_between(inner, 12, std::ssize(inner));
    send(stream.tx("sender"), {inner});
    const Bytes wire = hear(stream.tap("receiver"), 1).at(0).packet;
    // GRE carries no Ethernet header of its own.
    EXPECT_THAT(packets_of(hear(stream.rx("receiver", queue), 1)),
                ElementsAre(queue == 2 ? macs + after_macs : inner));
    if (queue == 0) {
      EXPECT_EQ(wire, (bytes_between(inner, 0, 12) + Bytes{0x81, 0, 0x60, 100} + after_macs));
      continue;
    }
    EXPECT_EQ(bytes_between(wire, 0, 12), macs);
    EXPECT_EQ(bytes_between(wire, 16, 18), big_endian(wire.size() - 14, 2));
    EXPECT_EQ(wire[23], queue == 1 ? 17 : 47);
    EXPECT_EQ(bytes_between(wire, 26, 34), (Bytes{192, 0, 2, 1, 192, 0, 2, 2}));
    EXPECT_EQ(ones_complement_sum(bytes_between(wire, 14, 34)), 0xffff);
    const std::array<Bytes, 3> rest{big_endian(4789, 2) + big_endian(inner.size() + 16, 2) +
                                        Bytes{0, 0, 8, 0, 0, 0, 0, 0, 42, 0} + inner,
                                    Bytes{0, 0} + after_macs,
                                    Bytes{0x20, 0, 0x65, 0x58, 0, 0, 77, 0} + inner};
    EXPECT_EQ(bytes_between(wire, queue == 1 ? 36 : 34, std::ssize(wire)), rest.at(queue - 1));
  }
}

TEST(Tunnels, PutTheirRfcsHeadersOnAndTakeThemOff) {
  expect_tunnels("host");
}

TEST(Tunnels, WorkFromAndIntoGpuMemory) {
  SKIP_WITHOUT_GPU();
  expect_tunnels("device");
}

TEST(Tunnels, TurnAwayAnotherNetworkAndEveryCutPacket) {
  Config config = load_config("examples/tunnels.yaml");
  config.interfaces[0].tx.flows.clear();
  config.interfaces[1].rx.flows[1].match.udp_dst = PortRange{2000};
  Stream stream(config);
  const auto vxlan = [](std::uint8_t vni, const Bytes& inner) {
    return frame(Bytes{8, 0, 0, 0, 0, 0, vni, 0} + inner, {1, 4789, 0xc0000201, 0xc0000202});
  };
  const auto addressed = [](const Bytes& bytes) {
    return Bytes{2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1} + bytes_between(bytes, 12, std::ssize(bytes));
  };
  const Bytes good = addressed(vxlan(42, frame(counted(1))));
  std::vector<Bytes> packets{addressed(vxlan(43, frame(counted(2)))),
                             addressed(vxlan(42, frame(counted(3), {.dst_port = 1})))};
  for (std::ptrdiff_t size = 1; size < 88; ++size) packets.push_back(bytes_between(good, 0, size));
  send(stream.tx("sender"), packets + std::vector<Bytes>{good});
  stream.stop();
  EXPECT_THAT(payloads_of(hear(stream.rx("receiver", 1))), ElementsAre(counted(1)));
  EXPECT_EQ(stream.rx("receiver", 0).counters().dropped["unmatched"], packets.size());
}

TEST(Tunnels, NestInsideOneAnotherAndATag) {
  const std::string gre = "tunnel: {type: gre, gre_protocol: 0x6558}}";
  const std::string vxlan = "tunnel: {type: vxlan, vni: 1}}";
  Stream stream(
      burst_config({"interfaces.tx.flows={id: 1, actions: [{type: tunnel_encap, " + vxlan +
                        ", {type: tunnel_encap, " + gre + ", {type: vlan_push, vlan_id: 5}]}",
                    "interfaces.rx.flows={id: 1, match: {udp_dst: 2000}, actions: [{type: "
                    "vlan_pop}, {type: tunnel_decap, " +
                        gre + ", {type: tunnel_decap, " + vxlan + ", {type: queue, id: 0}]}"}),
      {.tap = true});
  const Bytes longest = frame(noise(2048 - 42, 1));
  send(stream.tx("port"), {frame({}, {.dst_port = 1}), longest});
  EXPECT_THAT(packets_of(hear(stream.rx("port"), 1)), ElementsAre(longest));
  EXPECT_EQ(hear(stream.tap("port"), 1).at(0).packet.size(), 2048 + 50 + 38 + 4);
}

TEST(Split, TakesADatagramsOwnHeaderOff) {
  const std::uint16_t port = free_port();
  Stream stream(split(burst_config(as_udp_server("127.0.0.1", port)), MemoryKind::host));
  const Peer peer;
  const std::vector<Bytes> datagrams{noise(10, 1), noise(42, 2), noise(2090, 3)};
  for (const Bytes& datagram : datagrams) peer.send(port, datagram);
  const std::vector<Heard> heard = hear(stream.rx("port"), 3);
  EXPECT_EQ(packets_of(heard), datagrams);
  EXPECT_THAT(payloads_of(heard),
              ElementsAre(IsEmpty(), IsEmpty(), bytes_between(datagrams[2], 42, 2090)));
  send(stream.tx("port"), datagrams);
  for (const Bytes& datagram : datagrams) EXPECT_EQ(peer.receive(), datagram);
}

TEST(Tunnels, FeedReorderFromAUdpSocket) {
  const std::uint16_t port = free_port();
  Config config = loopback_config(as_udp_server("127.0.0.1", port));
  config.interfaces[0].rx.flows[0].actions = {
      {.type = ActionType::tunnel_decap, .tunnel = TunnelConfig{.vni = 7, .outer_udp_dst = port}},
      {.id = 0}};
  Stream stream(config);
  for (const Bytes& inner : counted_frames({1, 0, 3, 2}))
    Peer().send(port, Bytes{8, 0, 0, 0, 0, 0, 7, 0} + inner);
  EXPECT_EQ(collect(stream.reorder("samples"), 1), expected_for({1, 0, 3, 2}).batches);
}

}  // namespace
}  // namespace gpuwire::test
