// What the dpdk engine leaves to a NIC, on the model of one, with the model of a GPU.

#include <dlfcn.h>

#include "base/clock.h"
#include "conformance/suites/direct_placement.h"
#include "conformance/suites/wires.h"
#include "models/nic/dpdk_model.h"

namespace gpuwire::test {
namespace {

nic::DpdkCounts counts() {
  void* const read = dlsym(RTLD_DEFAULT, "gpuwire_dpdk_model_counts");
  if (read == nullptr)
    throw std::runtime_error("preload libgpuwire_dpdk_model.so, as scripts/test-vm does");
  return reinterpret_cast<decltype(&gpuwire_dpdk_model_counts)>(read)();
}

Config on_model(const std::vector<std::string>& overrides, MemoryKind kind = MemoryKind::host) {
  return wired(burst_config(overrides), Engine::dpdk, nic::kDpdkModel, nic::kDpdkModel, kind);
}

std::shared_ptr<void> in_vm() {
  return is_in_vm() ? std::make_shared<int>() : nullptr;
}

Wiring model_wiring(const char* name, MemoryKind kind) {
  return {name, Engine::dpdk, nic::kDpdkModel, nic::kDpdkModel, 9000, kind, in_vm, false, true};
}

ScatteringEngine model_scattering(const char* name, MemoryKind kind) {
  return {name, Engine::dpdk, nic::kDpdkModel, nic::kDpdkModel, kind, kind, in_vm};
}

INSTANTIATE_TEST_SUITE_P(Offloads, Wired,
                         testing::Values(model_wiring("DpdkHost", MemoryKind::host),
                                         model_wiring("DpdkPinned", MemoryKind::host_pinned),
                                         model_wiring("DpdkGpu", MemoryKind::device)),
                         name_of_wiring);
INSTANTIATE_TEST_SUITE_P(Offloads, DirectlyPlaced,
                         testing::Values(model_scattering("DpdkHost", MemoryKind::host),
                                         model_scattering("DpdkGpu", MemoryKind::device)),
                         testing::PrintToStringParamName());

class DpdkGpu : public testing::Test {
 protected:
  void SetUp() override { SKIP_OUTSIDE_VM(); }
};

TEST_F(DpdkGpu, PayloadsGoBetweenTheNicAndTheGpu) {
  Stream stream(on_model({}, MemoryKind::device));
  EXPECT_THAT(stream.substitutions(), IsEmpty());
  send(stream.tx("sender"), {frame(noise(1000 - 42, 1))});
  EXPECT_THAT(payloads_of(hear(stream.rx("port"), 1)), ElementsAre(noise(1000 - 42, 1)));
  // All of what is received is external, since its head is in pinned memory.
  EXPECT_EQ(counts().external_bytes, (1000 - 64) + 1000);
}

TEST_F(DpdkGpu, SendsFromTheQueuesOwnMemoryAndLeavesItEveryBurst) {
  Stream stream(on_model({}));
  for (std::uint32_t i = 0; i < 100; ++i) {
    send(stream.tx("sender"), std::vector(4, frame(counted(i, 54))));
    ASSERT_EQ(payloads_of(hear(stream.rx("port"), 4)), std::vector(4, counted(i, 54)));
  }
  EXPECT_EQ(counts().external_bytes, 400 * 100);
  // The driver still has the last packets.
  std::vector<TxBurst> bursts;
  while (auto burst = stream.tx("sender").acquire(0s)) bursts.push_back(std::move(*burst));
  EXPECT_GE(bursts.size(), 256 / 16);
}

TEST_F(DpdkGpu, TheNicMarksThePacketsOfManyFlows) {
  std::string flows =
      "interfaces.rx.flows=[{id: 9, match: {udp_dst: 9}, action: {type: queue, id: 0}}";
  for (const char* id : {"1", "2", "3", "4", "5"})
    flows += std::string(", {id: ") + id + ", match: {udp_dst: " + id +
             "}, action: {type: queue, id: 0}}";
  Stream stream(on_model({flows + "]"}));
  for (const std::uint16_t port : {3, 5, 3, 9}) {
    send(stream.tx("sender"), {frame(noise(50, 1), {.dst_port = port})});
    EXPECT_EQ(hear(stream.rx("port"), 1).at(0).flow_id, port);
  }
  EXPECT_EQ(counts().marked, 4);
}

TEST_F(DpdkGpu, TheNicChoosesTheSameQueuesAsTheFlowTable) {
  for (const std::string tunnel : {"", "vxlan, vni: 9", "gre", "nvgre, tni: 9"}) {
    SCOPED_TRACE(tunnel);
    const auto action = [&](const std::string& type) {
      return "{type: " + type + ", tunnel: {type: " + tunnel + "}}";
    };
    const std::string open = tunnel.empty() ? "" : action("tunnel_decap") + ", ";
    Stream stream(on_model(
        {"memory_regions.packets.num_bufs=2048",
         "interfaces.rx.queues=[{id: 0, memory_regions: packets}, {id: 1, memory_regions: "
         "packets}, "
         "{id: 2, memory_regions: packets}, {id: 3, memory_regions: packets}]",
         "interfaces.rx.flows=[{id: 1, match: {udp_dst: 2001-2006}, actions: [" + open +
             "{type: queue, ids: [1, 2, 3]}]}, "
             "{id: 2, match: {udp_dst: 2007, ipv4_dst: 10.0.0.2}, actions: [" +
             open + "{type: queue, id: 0}]}]",
         tunnel.empty() ? "interfaces.tx.flows=[]"
                        : "interfaces.tx.flows={id: 1, action: " + action("tunnel_encap") + "}"}));
    std::vector<Bytes> frames;
    frames.reserve(80);
    for (std::uint16_t i = 0; i < 80; ++i)
      frames.push_back(frame(
          noise(50, i), {.src_port = i, .dst_port = static_cast<std::uint16_t>(2000 + i % 8)}));
    send(stream.tx("sender"), frames);
    stream.stop();
    EXPECT_EQ(counts().left_to_kernel, 10);
    for (int queue = 0; queue < 4; ++queue) {
      EXPECT_GT(counts().received.at(queue), 0);
      EXPECT_EQ(counts().received.at(queue), stream.rx("port", queue).counters().packets);
    }
  }
}

TEST_F(DpdkGpu, TheNicStampsAndSchedules) {
  Stream stream(
      on_model({"interfaces.rx.hardware_timestamps=true", "interfaces.tx.accurate_send=true"}));
  EXPECT_EQ(stream.time_source("port"), TimeSource::nic);
  const Bytes packet = frame(noise(50, 1));
  for (int i = 0; i < 50; ++i) {
    TxBurst burst = stream.tx("sender").acquire(kMaxWait).value();
    copy_memory(burst.append(packet.size()), packet.data(), packet.size(), MemoryKind::host);
    const auto due = std::chrono::system_clock::now() + 20ms;
    burst.set_time(0, due);
    stream.tx("sender").send(std::move(burst));
    const Timestamp stamp = hear(stream.rx("port"), 1).at(0).timestamp;
    EXPECT_GE(std::chrono::system_clock::now(), due);
    // In ticks it would be over six times less.
    const auto now_ns = static_cast<double>(detail::Clock::now().time_since_epoch().count());
    EXPECT_NEAR(static_cast<double>(stamp.ns), now_ns, now_ns / 4);
  }
  EXPECT_GT(counts().scheduled, 0);
}

}  // namespace
}  // namespace gpuwire::test
