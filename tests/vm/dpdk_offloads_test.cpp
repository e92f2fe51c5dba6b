// What the dpdk engine leaves to a NIC, on the model of one, with the model of a GPU.

#include <dlfcn.h>

#include "base/clock.h"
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

INSTANTIATE_TEST_SUITE_P(Offloads, Wired,
                         testing::Values(Wiring{"DpdkGpu", Engine::dpdk, nic::kDpdkModel,
                                                nic::kDpdkModel, 9000, MemoryKind::device,
                                                [] { return lay_veth(1500); }}),
                         name_of_wiring);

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
