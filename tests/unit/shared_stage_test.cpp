// Several interfaces that feed one stage.

#include <fmt/core.h>

#include <numeric>

#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class SharedStage : public testing::Test {
 protected:
  /// The stage is the second interface's, so that one that feeds it starts first.
  Config config(const std::vector<std::string>& overrides = {}) const {
    return parse_config(fmt::format(R"(gpuwire:
  cfg:
    interfaces:
    - {{name: left, socket_config: {{mode: server, local_addr: "udp://127.0.0.1:{}"}}}}
    - name: right
      socket_config: {{mode: server, local_addr: "udp://127.0.0.1:{}"}}
      rx:
        queues: [{{id: 0, timeout_us: 10000000}}]
        flow_isolation: true
        reorder_configs:
        - other_interfaces: [left]
          offset_base: udp_payload
          payload_byte_offset: 4
          packet_size: 8
          method:
            seq_packets_per_batch:
              sequence_number: {{bit_offset: 0, bit_width: 32}}
              packets_per_batch: 4
)",
                                    ports_[0], ports_[1]),
                        overrides);
  }

  const Peer peer_;
  const std::array<std::uint16_t, 2> ports_ = [] {
    const Peer first;
    return std::array{first.port(), free_port()};
  }();
};

TEST_F(SharedStage, KeepsAnInterfaceThatIsFarBehindInStep) {
  Stream stream(config());
  std::vector<std::uint32_t> counters(200);
  std::iota(counters.begin(), counters.end(), 0);
  std::vector<Delivered> batches;
  std::jthread consumer([&] { batches = collect(stream.reorder("samples")); });
  for (const std::uint32_t side : {0, 1}) {
    for (std::uint32_t i = side; i < counters.size(); i += 2) peer_.send(ports_[side], counted(i));
  }
  stream.stop();
  consumer.join();
  EXPECT_EQ(batches, expected_for(counters).batches);
  EXPECT_EQ(stream.rx("left").counters().packets, 100);
  EXPECT_EQ(stream.rx("right").counters().packets, 100);
  EXPECT_EQ(stream.reorder("samples").counters().received, 200);
  EXPECT_THAT(stream.config().interfaces[0].rx.reorder_configs, IsEmpty());
}

TEST_F(SharedStage, GoesOnWithoutAnInterfaceThatIsQuietOrWasNotStarted) {
  for (const auto& started : {std::vector<std::string>{}, {"right"}}) {
    Stream stream(config({"interfaces.right.rx.queues.timeout_us=20000"}), {.interfaces = started});
    for (std::uint32_t i = 0; i < 16; ++i) peer_.send(ports_[1], counted(i));
    EXPECT_EQ(collect(stream.reorder("samples"), 4).size(), 4);
    stream.add_region({"more", MemoryKind::host, 0, 16, 16});
    EXPECT_EQ(stream.reorder("samples").counters().placed, 16);
  }
}

TEST_F(SharedStage, ItsFlowsCannotBeRemovedAndBadConfigsAreRefused) {
  Stream stream(config());
  EXPECT_THAT(error_of([&] { stream.remove_rx_flow("left", 1); }),
              HasSubstr("'left' has no flow 1"));
  const std::string key = "interfaces.right.rx.reorder_configs.other_interfaces=";
  EXPECT_THAT(error_of([&] { config({key + "[lft]"}); }), HasSubstr("Did you mean 'left'?"));
  EXPECT_THAT(error_of([&] { config({key + "[right]"}); }), HasSubstr("own interface"));
  EXPECT_THAT(error_of([&] { config({key + "[left, left]"}); }), HasSubstr("listed twice"));
}

}  // namespace
}  // namespace gpuwire::test
