// The keys of axes, protocols and sample types, and what is filled in for a short config.

#include "support/captures.h"
#include "support/command.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

/// The stage's first key is on line 7.
std::string short_yaml(const std::string& stage, const std::string& rx = "") {
  return "gpuwire:\n  cfg:\n    interfaces:\n    - socket_config: {local_addr: "
         "'udp://127.0.0.1:2000'}\n"
         "      rx:\n        reorder_configs:\n        - " +
         stage + "\n        " + rx;
}

std::string stage_error(const std::string& stage) {
  return error_of([&] { parse_config(short_yaml(stage)); });
}

std::string with_axes(const std::string& time, const std::string& others = "",
                      const std::string& more = "") {
  return "{offset_base: udp_payload, payload_byte_offset: 4, method: {axes: [{fields: "
         "[{bit_offset: 0, "
         "bit_width: 32}], " +
         time + "}" + others + "]}" + more + "}";
}

TEST(StageConfig, AWrongAxisGetsItsLineKeyAndFix) {
  const std::string source = ", {fields: [{bit_offset: 0, bit_width: 8}], ";
  for (const auto& [stage, expected] : std::vector<std::pair<std::string, std::string>>{
           {with_axes("step: 2"), "axes[0].per_batch: is missing, or 0. Give the time indices"},
           {with_axes("per_batch: 4, step: 1/0"), "axes[0].step: '1/0' is not a number above 0"},
           {with_axes("per_batch: 4, count: 3"), "axes[0].count: is not for the first axis"},
           {with_axes("per_batch: 4, epoch: 0"), "axes[0].rate: is missing, and epoch needs it"},
           {with_axes("per_batch: 4", source + "step: 2}"), "axes[1].count: is missing"},
           {with_axes("per_batch: 4", source + "count: 257}"),
            "axes[1].count: goes past the highest"},
           {with_axes("per_batch: 4", source + "values: [1, 1]}"), "values[1]: lists 1 twice"},
           {with_axes("per_batch: 4", "", ", order: [tiem]"), "The axes are: time"},
           {with_axes("per_batch: 1000000", source + "count: 200}"), "more than 16777216 slots"},
           {"method: {spead: {heap_bytes: 8, axes: [{per_batch: 1}]}}", "axes[0].item: is missing"},
           {"method: {vdif: {}}", "frames_per_second"},
           {"method: vita48", "Did you mean 'vita49'?"},
           {"{method: {rfc4175: {width: 8, height: 32000, line_bytes: 8}}, open_batches: 64}",
            "2^20 slots open"}}) {
    EXPECT_THAT(stage_error(stage), AllOf(HasSubstr(":7: "), HasSubstr(expected))) << stage;
  }
}

TEST(StageConfig, AWrongTypeGetsNoHintAtOneThatIsOnlySpeltAlike) {
  const auto error = [](const std::string& types) {
    return stage_error("{method: rtp, data_types: {" + types + "}}");
  };
  for (const std::string type : {"int17", "uint24", "sc16", "bfp7"}) {
    EXPECT_THAT(
        error("output_type: fp32, input_type: " + type),
        AllOf(HasSubstr("is not a sample type"), HasSubstr("Use the type that the sender has"),
              Not(HasSubstr("Did you mean"))));
  }
  EXPECT_THAT(error("input_type: int8, output_type: int4"), HasSubstr("output_type"));
  EXPECT_THAT(error("input_type: uint2, output_type: fp32, levels: [1, 2, 3]"),
              HasSubstr("levels"));
  EXPECT_THAT(error("input_type: int8, output_type: fp32, levels: [1, 2]"), HasSubstr("levels"));
}

TEST(StageConfig, CheckPrintsWhatWasFilledIn) {
  const Outcome outcome = run_gpuwire({"check", "examples/instruments/difi.yaml"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(
      outcome.out + outcome.err,
      AllOf(HasSubstr("Filled in interfaces[0].rx.flows: [{id: 1}], which matches every packet"),
            HasSubstr("{name: samples_batches, kind: host"), HasSubstr("packets_per_batch: 64")));
}

TEST(StageConfig, ADefaultRegionIsSizedFromTheStage) {
  const Config config =
      parse_config(short_yaml("{method: {gvsp: {frame_bytes: 3000}}, reorder_type: gpu, "
                              "data_types: {input_type: uint12, output_type: fp32}}"));
  EXPECT_EQ(config.memory_regions.at(0).kind, MemoryKind::host_pinned);
  EXPECT_EQ(config.memory_regions.at(1).kind, MemoryKind::device);
  EXPECT_EQ(config.memory_regions.at(1).buf_size, 8000);
}

TEST(StageConfig, AFlowCanTestSeveralFlexItems) {
  const Scratch scratch;
  std::vector<Bytes> frames;
  for (const std::uint32_t number : count_up(0, 16))
    frames.push_back(
        frame(big_endian(number, 4) + big_endian(number % 2, 4) + big_endian(number % 3, 4)));
  const std::string rx =
      "flex_items: [{id: 0, offset: 4}, {id: 1, offset: 8}]\n        flows: [{id: 1, match: "
      "{flex_items: "
      "[{flex_item_id: 0, val: 1}, {flex_item_id: 1, val: 0, mask: 3}]}}]";
  Stream stream(parse_config(short_yaml(with_axes("per_batch: 4, step: 6"), rx)),
                {.pcap = scratch.write("in.pcap", capture_of(frames))});
  EXPECT_THAT(collect(stream.reorder("samples")).at(0).present, ElementsAre(1, 1, 1, 0));
  EXPECT_EQ(stream.reorder("samples").counters().received, 3);
}

}  // namespace
}  // namespace gpuwire::test
