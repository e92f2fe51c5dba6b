// What a stream does when its config and its caller say nothing.

#include <filesystem>

#include "support/captures.h"
#include "support/files.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"
#include "support/warnings.h"

namespace gpuwire::test {
namespace {

TEST(StreamDefaults, AnInterfaceWithFlowsIsIsolatedHoweverItsQueuesAreGiven) {
  const auto is_isolated = [](const std::string& rx) {
    const Stream stream(parse_config(
        "gpuwire: {cfg: {interfaces: [{name: a, address: loopback, rx: {" + rx + "}}]}}"));
    return static_cast<bool>(stream.config().interfaces[0].rx.flow_isolation);
  };
  const std::string stage = "reorder_configs: [{method: vita49}]";
  EXPECT_TRUE(is_isolated(stage));
  EXPECT_TRUE(is_isolated(stage + ", queues: [{id: 0}]"));
  EXPECT_FALSE(is_isolated(stage + ", flow_isolation: false"));

  Config config = burst_config();
  config.interfaces[0].rx.flow_isolation = {};
  EXPECT_TRUE(Stream(config).config().interfaces[0].rx.flow_isolation);
  config.interfaces[0].rx.flows.clear();
  EXPECT_FALSE(Stream(config).config().interfaces[0].rx.flow_isolation);
}

TEST(StreamDefaults, AStageBuiltInCodeReadsSamplesInTheOrderThatItsYamlWould) {
  for (const std::string method :
       {"vita49", "{rtp: {packets_per_batch: 4}}", "{vdif: {frames_per_second: 100}}"}) {
    Config config = parse_config(
        "gpuwire: {cfg: {interfaces: [{address: loopback, rx: {reorder_configs: [{method: " +
        method + ", data_types: {input_type: int16, output_type: fp32}}]}}]}}");
    std::optional<DataTypes>& types = config.interfaces[0].rx.reorder_configs[0].data_types;
    const DataTypes from_yaml = types.value();
    types = {.input_type = SampleType::int16, .output_type = SampleType::fp32};
    const DataTypes from_code =
        Stream(config).config().interfaces[0].rx.reorder_configs[0].data_types.value();
    const bool is_vdif = method.find("vdif") != std::string::npos;
    for (const DataTypes& each : {from_yaml, from_code}) {
      EXPECT_EQ(each.endianness, is_vdif ? Endianness::host : Endianness::network) << method;
      EXPECT_EQ(each.bit_order, is_vdif ? BitOrder::lsb : BitOrder::msb) << method;
    }
  }
}

TEST(StreamDefaults, PacketsWaitInTheirRegionWhileTheConsumerHoldsEveryBatch) {
  for (const std::string output : {"host", "device"}) {
    if (output == "device" && gpu_count() == 0) continue;
    const std::uint16_t port = free_port();
    Stream stream(
        loopback_config(as_udp_server("127.0.0.1", port) +
                        std::vector<std::string>{"memory_regions.batches.num_bufs=4",
                                                 "memory_regions.batches.kind=" + output}));
    const Peer peer;
    for (const std::uint32_t counter : count_up(0, 4000)) {
      peer.send(port, counted(counter));
      if (counter % 50 == 0) std::this_thread::sleep_for(4ms);
    }
    EXPECT_TRUE(collect(stream.reorder("samples"), 1000) ==
                expected_for(count_up(0, 4000)).batches);
    EXPECT_THAT(stream.warnings(), Not(Contains(HasSubstr("packets")))) << output;
  }
}

TEST(StreamDefaults, AConsumerThatNeverReturnsGetsOverrunsAndAWarningWhileTheStreamRuns) {
  const std::uint16_t port = free_port();
  Warnings warnings;
  Stream stream(loopback_config(as_udp_server("127.0.0.1", port)),
                {.on_warning = warnings.handler()});
  const Peer peer;
  std::uint32_t counter = 0;
  EXPECT_TRUE(eventually([&] {
    for (int i = 0; i < 50; ++i) peer.send(port, counted(counter++, 2000));
    return warnings.count("were overruns") != 0;
  }));
  stream.stop();
  EXPECT_THAT(warnings.heard(), Not(Contains(HasSubstr("If the counter rises"))));
}

TEST(StreamDefaults, ARecorderKeepsAnOldFileAndNoticesThatItsOwnIsDeleted) {
  const Scratch scratch;
  const std::string path = scratch.write("a.pcap", "precious");
  Recorder recorder(path);
  EXPECT_EQ(read_text(recorder.old_file()), "precious");
  std::filesystem::remove(path);
  EXPECT_TRUE(eventually([&] { return recorder.error().has_value(); }));
  EXPECT_THAT(error_of([&] { recorder.close(); }), HasSubstr("was deleted"));

  EXPECT_THAT(Recorder(scratch.write("b.pcap", "spent"), {.overwrite = true}).old_file(),
              IsEmpty());
  EXPECT_EQ(scratch.names().size(), 2);
}

}  // namespace
}  // namespace gpuwire::test
