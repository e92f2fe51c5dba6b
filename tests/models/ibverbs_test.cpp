// The raw ibverbs engine, against the model of a NIC.

#include <fmt/core.h>

#include "conformance/suites/direct_placement.h"
#include "conformance/suites/wires.h"
#include "memory/buffer.h"
#include "models/nic/nic_model.h"

namespace gpuwire::test {
namespace {

using Reach = nic::Settings::GpuReach;

Wiring on_model(const char* name, MemoryKind kind, Reach reach, bool has_rss = true) {
  return {
      name,
      Engine::ibverbs,
      "mlx5_0",
      "mlx5_1",
      nic::kMtu,
      kind,
      [=] {
        return std::make_shared<NicModel>(nic::Settings{.gpu_reach = reach, .has_rss = has_rss});
      },
      false,
      kind != MemoryKind::device || reach != Reach::none};
}

INSTANTIATE_TEST_SUITE_P(Ibverbs, Wired,
                         testing::Values(on_model("Host", MemoryKind::host, Reach::none),
                                         on_model("NoRss", MemoryKind::host, Reach::none, false),
                                         on_model("GpuPinned", MemoryKind::host_pinned,
                                                  Reach::none),
                                         on_model("GpuDirect", MemoryKind::device, Reach::peermem),
                                         on_model("GpuStaged", MemoryKind::device, Reach::none)),
                         name_of_wiring);

ScatteringEngine scattering(const char* name, MemoryKind packets, MemoryKind batches) {
  return {name, Engine::ibverbs, "mlx5_0", "mlx5_1", packets, batches, [] {
            return std::make_shared<NicModel>(nic::Settings{.gpu_reach = Reach::peermem});
          }};
}

INSTANTIATE_TEST_SUITE_P(
    Ibverbs, DirectlyPlaced,
    testing::Values(scattering("Host", MemoryKind::host, MemoryKind::host),
                    scattering("GpuFromHost", MemoryKind::host, MemoryKind::device),
                    scattering("GpuDirect", MemoryKind::device, MemoryKind::device)),
    testing::PrintToStringParamName());

Config raw_config(const std::vector<std::string>& overrides = {},
                  MemoryKind kind = MemoryKind::host) {
  return wired(burst_config(overrides), Engine::ibverbs, "mlx5_0", "mlx5_1", kind);
}

TEST(Ibverbs, SaysThatItIsExperimentalAndIsNeverChosenUnasked) {
  const NicModel model;
  Config config = raw_config();
  EXPECT_THAT(Stream(config).warnings(), Contains(HasSubstr("experimental")));
  config.engine = Engine::automatic;
  EXPECT_THAT(error_of([&] { Stream{config}; }), HasSubstr("no NIC at mlx5_"));
}

TEST(Ibverbs, TheNicsVerdictOnAChecksumDecidesForAPacketInGpuMemory) {
  SKIP_WITHOUT_GPU();
  const NicModel model({.gpu_reach = Reach::peermem, .checks_frame = [](const Bytes& each) {
                          return each == with_checksums(each);
                        }});
  Stream stream(raw_config({}, MemoryKind::device));
  const Bytes good = with_checksums(frame(noise(1000, 1)));
  Bytes bad = good;
  bad.back() ^= 1;
  const Bytes without = frame(noise(1000, 2));
  send(stream.tx("sender"), {bad, good, without});
  EXPECT_TRUE(packets_of(hear(stream.rx("port"), 2)) == std::vector({good, without}));
  EXPECT_EQ(stream.rx("port").counters().dropped.at("checksum"), 1);
}

TEST(Ibverbs, TheNicSteersFlowsAndLeavesTheRestToTheKernel) {
  const NicModel model;
  Stream stream(raw_config());
  RxQueue& other =
      stream.add_rx_queue("port", {.id = 1, .memory_regions = {"packets"}, .timeout_us = 1000});
  stream.add_rx_flow(
      "port", {.id = 2, .match = {.udp_dst = PortRange{3001, 3006}}, .actions = {{.id = 1}}});
  std::vector<Bytes> frames{frame(noise(50, 1))};
  for (std::uint16_t port = 3000; port < 3008; ++port)
    frames.push_back(frame(noise(50, port), {.dst_port = port}));
  send(stream.tx("sender"), frames);
  EXPECT_EQ(hear(stream.rx("port"), 1).size(), 1);
  EXPECT_EQ(hear(other, 6).size(), 6);
  EXPECT_EQ(nic::counts().left_to_kernel, 2);
  EXPECT_EQ(nic::counts().receiving_pairs, 2);
  stream.remove_rx_flow("port", 2);
  EXPECT_EQ(nic::counts().rules, 2);  // Port 2000, over IPv4 and IPv6.
}

TEST(Ibverbs, ABurstRefersToTheNicsBuffersAndTakesOneCompletionToSend) {
  const NicModel model;
  Stream stream(raw_config({"interfaces.rx.queues.timeout_us=0"}));
  send(stream.tx("sender"), std::vector(16, frame(noise(100, 1))));
  const Burst burst = stream.rx("port").next(kMaxWait).value();
  // Copies would lie close together.
  EXPECT_GE(burst.packets()[1].data - burst.packets()[0].data, nic::kMtu);
  EXPECT_EQ(nic::counts().posts, 1);
  EXPECT_EQ(nic::counts().signalled, 1);
}

TEST(Ibverbs, TheNicMovesPayloadsToAndFromAGpuOrTheStreamSaysThatItStages) {
  SKIP_WITHOUT_GPU();
  for (const Reach reach : {Reach::peermem, Reach::none}) {
    const NicModel model({.gpu_reach = reach});
    Stream stream(raw_config({}, MemoryKind::device));
    send(stream.tx("sender"), {frame(noise(1000 - 42, 1))});
    EXPECT_THAT(payloads_of(hear(stream.rx("port"), 1)), ElementsAre(noise(1000 - 42, 1)));
    EXPECT_EQ(nic::counts().gpu_bytes, reach == Reach::none ? 0 : (1000 - 64) + (1000 - 256));
    EXPECT_EQ(stream.substitutions().size(), reach == Reach::none ? 2 : 0);
  }
}

TEST(Ibverbs, SendsTheNextBurstsWhileTheFirstIsStillInFlight) {
  const NicModel model;
  Stream stream(raw_config());
  TxQueue& queue = stream.tx("sender");
  const Bytes packet = frame(noise(50, 1));
  nic::stall(true);
  for (int i = 0; i < 8; ++i) {
    TxBurst burst = queue.acquire(kMaxWait).value();
    copy_memory(burst.append(packet.size()), packet.data(), packet.size(), MemoryKind::host);
    queue.send(std::move(burst));
  }
  EXPECT_TRUE(eventually([] { return nic::counts().posts == 8; }));
  EXPECT_FALSE(queue.flush(0s));
  EXPECT_EQ(queue.counters().packets, 0);
  nic::stall(false);
  EXPECT_TRUE(queue.flush(kMaxWait));
  EXPECT_EQ(queue.counters().bursts, 8);
  EXPECT_EQ(packets_of(hear(stream.rx("port"), 8)), std::vector(8, packet));
}

TEST(Ibverbs, TheNicSpreadsAFlowByRssAndMarksThePacketsOfManyFlows) {
  const NicModel model;
  std::string flows = "{id: 1, match: {udp_dst: 2000}, action: {type: queue, ids: [0, 1, 2]}}";
  for (int id = 2; id < 8; ++id)
    flows += fmt::format(
        ", {{id: {0}, match: {{udp_dst: 300{0}}}, action: {{type: queue, id: 0}}}}", id);
  Stream stream(
      raw_config({"memory_regions.packets.num_bufs=16384", "interfaces.rx.flows=[" + flows + "]",
                  "interfaces.rx.queues=[{id: 0, memory_regions: packets}, "
                  "{id: 1, memory_regions: packets}, {id: 2, memory_regions: packets}]"}));
  std::vector<Bytes> frames;
  frames.reserve(120);
  for (std::uint16_t i = 0; i < 120; ++i) {
    frames.push_back(frame(
        noise(50, i), {.src_port = static_cast<std::uint16_t>(i / 16),
                       .dst_port = static_cast<std::uint16_t>(i % 8 < 2 ? 2000 : 3000 + i % 8)}));
  }
  send(stream.tx("sender"), frames);
  stream.stop();
  EXPECT_EQ(nic::counts().marked, 120);
  EXPECT_EQ(nic::counts().receiving_pairs, 3);
  for (int queue = 0; queue < 3; ++queue) {
    // A second burst would come from another queue's worker.
    EXPECT_EQ(stream.rx("port", queue).counters().bursts, queue == 0 ? 2 : 1);
    for (const Heard& heard : hear(stream.rx("port", queue))) {
      const std::uint32_t port = heard.packet[36] << 8 | heard.packet[37];
      EXPECT_EQ(heard.flow_id, port == 2000 ? 1 : port - 3000);
    }
  }
}

TEST(Ibverbs, ReceivesIntoTheMemoryThatTheCallerSupplies) {
  const NicModel model;
  const detail::Buffer memory(std::size_t{1024} * 9100, {});
  Stream stream(raw_config(), {.memory = {{"packets", {memory.as<std::byte>()}}}});
  send(stream.tx("sender"), {frame(counted(3))});
  const Burst burst = stream.rx("port").next(kMaxWait).value();
  EXPECT_EQ(burst.packets()[0].data, memory.data());
  EXPECT_EQ(bytes_of(burst.payload(0)), counted(3));
}

TEST(Ibverbs, BurstsGetMemoryOfTheirOwnOnceAFlowTakesTagsOff) {
  const NicModel model;
  Stream stream(raw_config());
  send(stream.tx("sender"), {frame(counted(1))});
  const Burst earlier = stream.rx("port").next(kMaxWait).value();
  stream.add_rx_flow("port", {.id = 2,
                              .match = {.udp_dst = PortRange{3000}},
                              .actions = {{.type = ActionType::vlan_pop}, {.id = 0}}});
  send(stream.tx("sender"), {frame(counted(2), {.dst_port = 3000, .vlan_tags = 1})});
  EXPECT_THAT(packets_of(hear(stream.rx("port"), 1)),
              ElementsAre(frame(counted(2), {.dst_port = 3000})));
  EXPECT_EQ(bytes_of(earlier.payload(0)), counted(1));
}

TEST(Ibverbs, TimestampsAreTheNicsIfItHasAClock) {
  for (const bool has_clock : {true, false}) {
    const NicModel model({.has_clock = has_clock});
    Stream stream(raw_config({"interfaces.rx.hardware_timestamps=true"}));
    const std::int64_t before = detail::ns_since_1970();
    send(stream.tx("sender"), {frame(noise(50, 1))});
    const Timestamp stamp = hear(stream.rx("port"), 1).at(0).timestamp;
    const std::int64_t lag = has_clock ? nic::kClockLagNs : 0;
    EXPECT_EQ(stamp.source, has_clock ? TimeSource::nic : TimeSource::worker);
    EXPECT_THAT(stamp.ns + lag, AllOf(testing::Ge(before), testing::Le(detail::ns_since_1970())));
    EXPECT_EQ(stream.substitutions().size(), has_clock ? 0 : 1);
  }
}

TEST(Ibverbs, TheNicPacesTheRatesThatItCan) {
  for (const auto& [mbps, kbps] : {std::pair("2500", 2'500'000), std::pair("1", 0)}) {
    const NicModel model;
    const Stream stream(raw_config({std::string("interfaces.tx.queues.pacing_mbps=") + mbps}));
    EXPECT_EQ(nic::counts().rate_limit_kbps, kbps);
  }
}

TEST(Ibverbs, APortHearsItselfOnlyWithHardwareLoopback) {
  Bytes to_itself = frame(noise(50, 1));
  std::copy_n(Bytes{2, 0, 0, 0, 5, 0}.begin(), 6, to_itself.begin());
  for (const bool loops : {true, false}) {
    const NicModel model;
    Stream stream(
        burst_config({"interfaces.address=mlx5_0", loops ? "loopback=hw" : "engine=ibverbs"}));
    send(stream.tx("port"), {to_itself});
    stream.stop();
    EXPECT_EQ(hear(stream.rx("port")).size(), loops ? 1 : 0);
  }
}

TEST(Ibverbs, AccountsBalanceWhenTheRingRunsDry) {
  const NicModel model;
  Config config = raw_config();
  config.interfaces[0].rx.queues[0] = {.memory_regions = {"packets"},
                                       .poll_mode = PollMode::direct};
  Stream stream(config);
  send(stream.tx("sender"), std::vector(6000, frame(noise(50, 1))));
  stream.stop();
  EXPECT_GT(stream.rx("port").counters().dropped.at("kernel"), 0);
  EXPECT_EQ(accounted_for(stream.rx("port")), 6000);
}

TEST(Ibverbs, FaultsEndInAnErrorOrACountAndNeverHang) {
  {
    const NicModel model({.allows_raw_packets = false});
    EXPECT_THAT(error_of([] { Stream{raw_config()}; }),
                AllOf(HasSubstr("system: "), HasSubstr("CAP_NET_RAW")));
  }
  const NicModel model;
  Stream stream(raw_config());
  TxQueue& queue = stream.tx("sender");
  send(queue, {frame(noise(nic::kMtu, 1))});
  EXPECT_EQ(queue.counters().unsent, 1);

  nic::stall(true);
  TxBurst burst = queue.acquire(kMaxWait).value();
  burst.append(100);
  queue.send(std::move(burst));
  stream.stop();
  EXPECT_EQ(queue.counters().unsent, 2);
  EXPECT_THAT(stream.warnings(), Contains(HasSubstr("its MTU is 9000")));

  nic::stall(false);
  nic::fail_after(0, IBV_WC_LOC_PROT_ERR);
  Stream failing(raw_config());
  send(failing.tx("sender"), {frame(noise(50, 1))});
  EXPECT_THAT(failing.error().value().what(), HasSubstr("the NIC stopped a send queue"));
}

}  // namespace
}  // namespace gpuwire::test
