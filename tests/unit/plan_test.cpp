// What a stream refuses, substitutes and warns of.

#include "engines/dpdk/device.h"
#include "stream/plan/raw_engine.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

std::string refusal(const std::vector<std::string>& overrides, bool portable = false) {
  return error_of([&] { return Stream(loopback_config(overrides), {.portable = portable}); });
}

std::vector<std::string> substitutions(const std::vector<std::string>& overrides) {
  return Stream(loopback_config(overrides), {.portable = true}).substitutions();
}

TEST(Plan, RefusesWhatItLacksByName) {
  const std::string socket = "interfaces.socket_config={mode: client, ";
  EXPECT_THAT(refusal({"stream_type=socket", socket + "local_addr: 'roce://127.0.0.1'}"}, true),
              AllOf(HasSubstr("config: "), HasSubstr("does not know its server")));
  EXPECT_THAT(refusal({"stream_type=socket", socket + "remote_addr: 'udp://127.0.0.1:9'}",
                       "engine=ibverbs"}),
              HasSubstr("ibverbs does not carry udp://"));
  EXPECT_THAT(refusal({"interfaces.address=lo", "engine=ibverbs"}),
              HasSubstr("With --portable, af_packet stands in."));
  EXPECT_THAT(refusal({"interfaces.address=lo", "engine=dpdk"}),
              HasSubstr("With --portable, af_packet stands in."));
  EXPECT_THAT(substitutions({"interfaces.address=lo", "loopback=hw"}),
              ElementsAre(HasSubstr("software loopback for loopback: hw")));
}

TEST(Plan, SubstitutesOnlyWhenPortableAndSaysSo) {
  const std::vector<std::array<std::string, 3>> cases{
      {"interfaces.address=<PCIE>", "config: ", "software loopback for the placeholder <PCIE>"},
      {"interfaces.address=00ff:ee:1d.7", "device: ", "software loopback for the absent NIC"},
      {"interfaces.address=nonesuch0", "device: ", "software loopback for the absent NIC"}};
  for (const auto& [change, layer, substitution] : cases) {
    EXPECT_THAT(refusal({change}), AllOf(HasSubstr(layer), HasSubstr("--portable")));
    EXPECT_THAT(substitutions({change}), ElementsAre(HasSubstr(substitution)));
  }
  EXPECT_THAT(substitutions({}), IsEmpty());
}

TEST(Plan, GivesAConnectXToDpdkOnlyWhereThatIsSafeAndOtherwiseNamesTheKey) {
  const detail::RawEngine safe = detail::choose_for_connectx("eth2", {true, true, true});
  EXPECT_EQ(safe.kind, detail::EngineKind::dpdk);
  EXPECT_TRUE(safe.is_optional);
  for (const auto& [conditions, cause] :
       {std::pair(detail::BypassConditions{false, true, true}, "has no DPDK"),
        std::pair(detail::BypassConditions{true, false, true}, "CAP_NET_ADMIN"),
        std::pair(detail::BypassConditions{true, true, false}, "flow_isolation: true")}) {
    const detail::RawEngine chosen = detail::choose_for_connectx("eth2", conditions);
    EXPECT_EQ(chosen.kind, detail::EngineKind::af_packet);
    EXPECT_THAT(chosen.warning, AllOf(HasSubstr(cause), HasSubstr("set engine: dpdk")));
  }
}

TEST(Plan, AddsTheDriverArgumentsThatTheUserHasNotGiven) {
  EXPECT_EQ(detail::merge_devargs("0000:03:00.0,txq_inline_max=64,mprq_en=0",
                                  {"txq_inline_max=0", "txq_inline_mpw=0"}),
            "0000:03:00.0,txq_inline_max=64,mprq_en=0,txq_inline_mpw=0");
}

TEST(Plan, UsesTheHostWhereThereIsNoCudaDevice) {
  if (gpu_count() != 0) GTEST_SKIP() << "this machine has a GPU";
  const std::vector<std::string> overrides{"memory_regions.batches.kind=device",
                                           "interfaces.rx.reorder_configs.reorder_type=gpu"};
  EXPECT_THAT(refusal(overrides), AllOf(HasSubstr("needs a GPU"), HasSubstr("--portable")));
  EXPECT_THAT(substitutions(overrides),
              ElementsAre(HasSubstr("host memory for device"), HasSubstr("the CPU for the GPU")));
}

TEST(Plan, UsesGpuZeroForOneThatIsAbsent) {
  SKIP_WITHOUT_GPU();
  const std::vector<std::string> overrides{"memory_regions.batches.kind=device",
                                           "memory_regions.batches.affinity=99"};
  EXPECT_THAT(refusal(overrides), HasSubstr("device: region 'batches' needs GPU 99"));
  EXPECT_THAT(substitutions(overrides), Contains(HasSubstr("GPU 0 for GPU 99")));
}

TEST(Plan, CannotChooseANumberForAPlaceholder) {
  EXPECT_THAT(refusal({"memory_regions.sent.num_bufs=<N>"}, true),
              HasSubstr("num_bufs: <N> is an unfilled placeholder"));
}

TEST(Plan, OnlyWarnsOfCoresAndEnlargesSmallRegions) {
  const Stream stream(
      loopback_config({"interfaces.rx.queues.cpu_core=1000", "interfaces.tx.queues.cpu_core=<CORE>",
                       "memory_regions.packets.num_bufs=1", "memory_regions.batches.num_bufs=1"}));
  EXPECT_THAT(stream.warnings(),
              AllOf(Contains(HasSubstr("core 1000")), Contains(HasSubstr("'packets' is too small")),
                    Contains(HasSubstr("from 1 to 4 buffers"))));
}

TEST(Plan, RefusesACounterThatASocketCannotSee) {
  EXPECT_THAT(refusal(as_udp_server("127.0.0.1", 9) +
                      std::vector<std::string>{"interfaces.rx.reorder_configs.method.seq_packets_"
                                               "per_batch.sequence_number.bit_offset=0"}),
              HasSubstr("offset_base: udp_payload"));
}

TEST(Plan, StartsOnlyTheDirectionAskedForAndNamesWhatRuns) {
  Stream stream(loopback_config(), {.direction = Direction::rx});
  EXPECT_EQ(stream.engine("port"), "loopback");
  EXPECT_THAT(error_of([&] { stream.tx("port"); }), HasSubstr("has no send queue 0"));
  EXPECT_THAT(error_of([&] { stream.rx("port", 1); }), HasSubstr("Those running are: port 0"));
  EXPECT_THAT(error_of([&] { stream.reorder("sample"); }), HasSubstr("Did you mean 'samples'?"));
}

}  // namespace
}  // namespace gpuwire::test
