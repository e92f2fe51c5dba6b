#include "conformance/suites/wires.h"
#include <numeric>

#include "models/gpu/controls.h"
#include "support/command.h"
#include "support/sent_scenario.h"

namespace gpuwire::test {

Config wired(Config config, Engine engine, const std::string& from, const std::string& to,
             MemoryKind kind) {
  config.engine = engine;
  for (MemoryRegionConfig& region : config.memory_regions) {
    if (region.name == "headers") continue;
    region.kind = kind;
    if (region.name != "batches") region.buf_size = 9100;
  }
  config.interfaces[0].address = to;
  config.interfaces.push_back(
      {.name = "sender", .address = from, .tx = std::exchange(config.interfaces[0].tx, {})});
  config.origin.reset();
  return config;
}

std::shared_ptr<void> lay_veth(std::size_t mtu) {
  if (!is_in_vm()) return nullptr;
  const std::string size = " mtu " + std::to_string(mtu);
  const Outcome made =
      Process({"sh", "-c",
               "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6 && "
               "ip link add wire0" +
                   size + " up type veth peer name wire1" + size + " && ip link set wire1 up"})
          .finish();
  EXPECT_EQ(made.status, 0) << made.err;
  return {new int, [](const int* token) {
            delete token;
            Process(words("ip link delete wire0")).finish();
          }};
}

void Wired::SetUp() {
  if (GetParam().kind != MemoryKind::host) SKIP_WITHOUT_GPU();
  wire_ = GetParam().lay();
  if (!wire_) SKIP_OUTSIDE_VM();
}

void Wired::open(Config config) {
  const Wiring& wiring = GetParam();
  config = wired(std::move(config), wiring.engine, wiring.from, wiring.to, wiring.kind);
  if (!wiring.sends_by_af_packet) {
    stream_.emplace(config);
    return;
  }
  stream_.emplace(config, StreamOptions{.interfaces = {"port"}});
  config.engine = Engine::af_packet;
  sender_.emplace(config, StreamOptions{.interfaces = {"sender"}});
}

void Wired::send_all(const std::vector<Bytes>& frames,
                     const std::function<std::uint64_t()>& arrived) {
  constexpr std::size_t kGroup = 48;
  const std::uint64_t before = arrived();
  for (std::size_t sent = 0; sent < frames.size();) {
    const std::size_t count = std::min(kGroup, frames.size() - sent);
    send(tx(), {frames.begin() + sent, frames.begin() + sent + count});
    sent += count;
    ASSERT_TRUE(eventually([&] { return arrived() >= before + sent; }))
        << arrived() - before << " of " << sent;
  }
}

namespace {

const std::string kFourQueues =
    "interfaces.rx.queues=[{id: 0, batch_size: 2, timeout_us: 1000, memory_regions: packets}, "
    "{id: 1, batch_size: 2, timeout_us: 1000, memory_regions: packets}, {id: 2, timeout_us: 1000, "
    "memory_regions: "
    "packets}, "
    "{id: 3, batch_size: 2, timeout_us: 1000, memory_regions: packets}]";

std::vector<Bytes> counted_frames(std::uint32_t first, std::uint32_t count,
                                  const Headers& headers = {}) {
  std::vector<Bytes> frames;
  while (frames.size() < count)
    frames.push_back(frame(counted(first + frames.size(), 400), headers));
  return frames;
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Wired);

TEST_P(Wired, FramesOfEverySizeArriveWholeAndInOrder) {
  open(burst_config());
  std::vector<Bytes> frames;
  for (std::size_t size = 60; size < GetParam().mtu; size += size < 300 ? 7 : size / 9)
    frames.push_back(frame(noise(size - 42, size)));
  frames.push_back(frame(noise(GetParam().mtu - 28, 1)));
  frames.push_back(frame(noise(100, 2), {.ipv6 = true}));
  frames.push_back(frame(noise(100, 3), {.options = 3}));
  RxQueue& queue = stream_->rx("port");
  send_all(frames, [&] { return accounted_for(queue); });
  const std::vector<Heard> heard = hear(queue, frames.size());
  EXPECT_TRUE(packets_of(heard) == frames);
  EXPECT_EQ(heard.back().flow_id, 1);
  EXPECT_EQ(heard.back().payload, noise(100, 3));
  stream_->stop();
  EXPECT_EQ(accounted_for(queue), tx().counters().packets);
  EXPECT_FALSE(stream_->error());
}

TEST_P(Wired, ASenderOpensTheEngineAndEachMethodArrives) {
  const Wiring& wiring = GetParam();
  if (wiring.engine == Engine::dpdk) GTEST_SKIP() << "a DPDK port opens once; see the Dpdk tests";
  for_each_sent_scenario(1, wiring.mtu > 2000 ? 1800 : 600, [&](SentScenario& scenario) {
    Config config = scenario.config_for_frames(wiring.engine, wiring.to, wiring.from);
    config.memory_regions = {{"packets", wiring.kind, 0, 2048, 2048}};
    config.interfaces[0].rx.queues = {{.memory_regions = {"packets"}}};
    scenario.check_round_trip(config, wiring.kind);
  });
}

TEST_P(Wired, DropsAndCountsFramesWithAWrongChecksum) {
  if (GetParam().kind == MemoryKind::device && GetParam().is_zero_copy)
    GTEST_SKIP() << "only a NIC can check what it has put in GPU memory";
  open(burst_config());
  std::vector<Bytes> frames;
  std::vector<Bytes> sound;
  for (const std::size_t size : {18, 19, 1001}) {
    for (const bool ipv6 : {false, true}) {
      const Bytes good = with_checksums(frame(noise(size, size), {.ipv6 = ipv6}));
      sound.push_back(frames.emplace_back(good));
      frames.emplace_back(good).back() ^= 1;
      if (!ipv6) frames.emplace_back(good)[22] ^= 1;  // The time to live.
    }
  }
  RxQueue& queue = stream_->rx("port");
  send_all(frames, [&] { return accounted_for(queue); });
  stream_->stop();
  EXPECT_TRUE(packets_of(hear(queue)) == sound);
  EXPECT_EQ(queue.counters().dropped.at("checksum"), 9);
  EXPECT_THAT(stream_->warnings(), Contains(HasSubstr("9 packets whose IPv4 or UDP checksum")));
}

TEST_P(Wired, ABurstStaysAsItIsWhileTheRingsGoRoundAndAfterTheStream) {
  open(burst_config());
  RxQueue& queue = stream_->rx("port");
  const std::vector<Bytes> first = counted_frames(0, 1);
  send(tx(), first);
  const Burst held = queue.next(kMaxWait).value();
  for (std::uint32_t turn = 1; turn < 100; ++turn) {
    const std::vector<Bytes> frames = counted_frames(turn * 48, 48);
    send(tx(), frames);
    ASSERT_TRUE(packets_of(hear(queue, frames.size())) == frames) << turn;
  }
  sender_.reset();
  stream_.reset();
  Bytes kept(held.packets()[0].size);
  copy_memory(kept.data(), held.packets()[0].data, kept.size(), held.memory());
  EXPECT_EQ(kept, first[0]);
}

TEST_P(Wired, AConsumerThatHoldsEveryBurstLosesNothingThatItsRegionHasRoomFor) {
  open(burst_config({"memory_regions.packets.num_bufs=3072", "rx_meta_buffers=4096",
                     "interfaces.rx.queues.batch_size=1"}));
  RxQueue& queue = stream_->rx("port");
  const std::vector<Bytes> frames = counted_frames(0, 3000);
  send_all(frames, [&] { return accounted_for(queue); });
  EXPECT_TRUE(packets_of(hear(queue, frames.size())) == frames);
}

TEST_P(Wired, FlowsRssAndTunnelsReachTheQueuesThatTheyDoInSoftware) {
  const std::string vxlan =
      "tunnel: {type: vxlan, vni: 7, outer_ipv4_src: 10.9.0.1, outer_ipv4_dst: 10.9.0.2}";
  const std::vector<std::string> rules{
      "{id: 1, match: {udp_dst: 2000-2009}, action: {type: queue, id: 1}}, "
      "{id: 2, match: {udp_dst: 3000, ipv4_src: 10.0.0.1}, action: {type: queue, id: 2}}",
      "{id: 1, match: {udp_dst: 2000-3000}, action: {type: queue, ids: [1, 2, 3]}}",
      "{id: 1, match: {ethernet: {src: '02:00:00:00:00:a1'}, udp_dst: 2005}, "
      "action: {type: queue, id: 1}}, "
      "{id: 2, match: {ethernet: {src: '02:00:00:00:00:a2'}}, action: {type: queue, id: 2}}",
      "{id: 1, match: {udp_dst: 2005}, actions: [{type: tunnel_decap, " + vxlan +
          "}, {type: queue, id: 3}]}, "
          "{id: 2, match: {udp_dst: 3000}, actions: [{type: vlan_pop}, {type: queue, id: 2}]}"};
  std::vector<Bytes> frames;
  for (std::uint16_t i = 0; i < 45; ++i) {
    const std::uint16_t port = std::array<std::uint16_t, 5>{2000, 2005, 2009, 2010, 3000}[i % 5];
    frames.push_back(frame(noise(400, i), {.src_port = static_cast<std::uint16_t>(100 + i),
                                           .dst_port = port,
                                           .src_ip = 0x0a000001U + i % 2,
                                           .vlan_tags = i % 3 == 0 && port == 3000 ? 1 : 0}));
    const Bytes source{2, 0, 0, 0, 0, static_cast<std::uint8_t>(0xa0 + i % 4)};
    std::copy(source.begin(), source.end(), frames.back().begin() + 6);
  }
  for (const std::string& flows : rules) {
    SCOPED_TRACE(flows);
    std::vector<std::string> changes{kFourQueues, "interfaces.rx.flow_isolation=false",
                                     "memory_regions.packets.num_bufs=4096",
                                     "interfaces.rx.flows=[" + flows + "]"};
    if (&flows == &rules.back())
      changes.push_back(
          "interfaces.tx.flows={id: 1, match: {udp_dst: 2005}, action: {type: tunnel_encap, " +
          vxlan + "}}");
    const Config config = burst_config(changes);
    // On a busy machine its packets come in more bursts, and none is taken until the end.
    changes.emplace_back("memory_regions.packets.num_bufs=16384");
    Stream reference(burst_config(changes));
    send(reference.tx("port"), frames);
    reference.stop();
    sender_.reset();
    stream_.reset();
    open(config);
    send_all(frames, [&] {
      std::uint64_t all = 0;
      for (int queue = 0; queue < 4; ++queue) all += accounted_for(stream_->rx("port", queue));
      return all;
    });
    stream_->stop();
    for (int queue = 0; queue < 4; ++queue) {
      EXPECT_THAT(packets_of(hear(stream_->rx("port", queue))),
                  testing::UnorderedElementsAreArray(packets_of(hear(reference.rx("port", queue)))))
          << "queue " << queue << ", "
          << testing::PrintToString(stream_->rx("port", queue).counters().dropped);
    }
  }
}

TEST_P(Wired, HeadersAndPayloadsAreSplit) {
  Config config = burst_config();
  config.memory_regions.push_back({.name = "headers", .num_bufs = 1024, .buf_size = 42});
  config.interfaces[0].rx.queues[0].memory_regions = {"headers", "packets"};
  open(config);
  std::vector<Bytes> frames;
  for (const std::size_t size : {18, 213, 214, 215, 1000, 1000, 30, 1400})
    frames.push_back(frame(noise(size, size)));
  send(tx(), frames);
  const std::vector<Heard> heard = hear(stream_->rx("port"), frames.size());
  EXPECT_TRUE(packets_of(heard) == frames);
  EXPECT_EQ(heard.back().payload, noise(1400, 1400));
}

TEST_P(Wired, AStagePutsShuffledPacketsInOrder) {
  open(loopback_config());
  std::vector<std::uint32_t> counters;
  std::vector<Bytes> frames;
  frames.reserve(96);
  for (std::uint32_t i = 0; i < 96; ++i)
    frames.push_back(frame(counted(counters.emplace_back(i ^ 2), 1000)));
  send_all(frames, [&] { return accounted_for(stream_->rx("port")); });
  stream_->stop();
  EXPECT_EQ(collect(stream_->reorder("samples")), expected_for(counters, 1000).batches);
}

TEST_P(Wired, ThePollerCopiesNothingAndDoesNotWaitForTheGpu) {
  if (!GetParam().is_zero_copy) GTEST_SKIP() << "this engine has to copy";
  detail::model::Controls& gpu = detail::model::controls();
  for (const bool has_stage : {false, true}) {
    stream_.reset();
    // Packets that are sent from a GPU would wait for it too.
    Config config = wired(has_stage ? loopback_config() : burst_config(), GetParam().engine,
                          GetParam().from, GetParam().to, GetParam().kind);
    config.memory_regions[0].kind = MemoryKind::host;
    stream_.emplace(config);
    RxQueue& queue = stream_->rx("port");
    const std::vector<Bytes> frames = counted_frames(0, 192);
    const std::uint64_t copied_before = gpu.bytes_copied_by_pollers;
    gpu.is_stalled = true;
    send_all(frames, [&] { return accounted_for(queue); });
    gpu.is_stalled = false;
    stream_->stop();
    EXPECT_EQ(gpu.bytes_copied_by_pollers, copied_before);
    EXPECT_THAT(stream_->counters(),
                Contains(AllOf(testing::Field(&CounterSample::name, "rx_copied"),
                               testing::Field(&CounterSample::value, 0))));
    std::vector<std::uint32_t> counters(frames.size());
    std::iota(counters.begin(), counters.end(), 0);
    EXPECT_TRUE(has_stage
                    ? collect(stream_->reorder("samples")) == expected_for(counters, 400).batches
                    : packets_of(hear(queue)) == frames);
  }
}

TEST_P(Wired, QueuesAndFlowsComeAndGoWhileItRuns) {
  open(burst_config());
  const auto passes = [&](RxQueue& queue, TxQueue& through, std::uint16_t port) {
    const std::vector<Bytes> frames = counted_frames(port, 20, {.dst_port = port});
    send(through, frames);
    return packets_of(hear(queue, frames.size())) == frames;
  };
  for (std::uint16_t port = 3000; port < 3003; ++port) {
    stream_->add_region({"more", GetParam().kind, 0, 2048, 2048});
    RxQueue& added =
        stream_->add_rx_queue("port", {.id = 5, .memory_regions = {"more"}, .timeout_us = 1000});
    stream_->add_rx_flow("port",
                         {.id = 9, .match = {.udp_dst = PortRange{port}}, .actions = {{.id = 5}}});
    Stream& sending = sender_ ? *sender_ : *stream_;
    EXPECT_TRUE(
        passes(added, sending.add_tx_queue("sender", {.id = 1, .memory_regions = {"sent"}}), port));
    EXPECT_TRUE(passes(stream_->rx("port"), tx(), 2000));
    sending.remove_tx_queue("sender", 1);
    stream_->remove_rx_flow("port", 9);
    stream_->remove_rx_queue("port", 5);
    stream_->remove_region("more");
  }
  EXPECT_TRUE(passes(stream_->rx("port"), tx(), 2000));
}

TEST_P(Wired, DirectQueuesNeedNoWorker) {
  open(loopback_config({"interfaces.rx.reorder_configs=[]",
                        "interfaces.rx.queues={id: 0, poll_mode: direct, memory_regions: packets}",
                        "interfaces.tx.queues={id: 0, poll_mode: direct, memory_regions: sent}"}));
  EXPECT_THAT(stream_->substitutions(), Not(Contains(HasSubstr("a worker receives"))));
  for (std::uint32_t i = 0; i < 50; ++i) {
    send(tx(), counted_frames(i, 1));
    ASSERT_EQ(packets_of(hear(stream_->rx("port"), 1)), counted_frames(i, 1));
  }
}

TEST_P(Wired, ARuntIsCountedAndTheRestGoOn) {
  open(burst_config());
  send(tx(), {frame(noise(100, 1)), Bytes(13), frame(noise(100, 2))});
  EXPECT_THAT(payloads_of(hear(stream_->rx("port"), 2)), ElementsAre(noise(100, 1), noise(100, 2)));
  EXPECT_EQ(tx().counters().unsent, 1);
}

}  // namespace
}  // namespace gpuwire::test
