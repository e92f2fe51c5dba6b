// The command line, `check` and the benchmarks, through the built program.

#include "support/command.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

TEST(Command, ReportsAWrongFlagInTheUsualFormAndInTheResultFile) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"run", "examples/demo.yaml", "--secnds", "1"}, "Did you mean '--seconds'?"},
      {{"run", "examples/demo.yaml", "--seconds", "nan"}, "not a number"},
      {{"run", "examples/demo.yaml", "--mode", "up"}, "tx, rx, both"},
      {{"run", "examples/demo.yaml", "--metrics", "9464"}, "not an address with a port"},
      {{"run", "examples/demo.yaml", "--replay-speed", "2"}, "--replay"},
      {{"bench", "raw-lat", "--size", "10"}, "out of range"},
      {{"bench", "raw-lat", "--config", "examples/rss.yaml"}, "poll_mode: direct"},
      {{"run"}, "CONFIG is required"},
      {{"chek", "x"}, "Did you mean 'check'?"},
      {{"bench", "everything"}, "Use one of: reorder, pipeline"},
      {{"bench", "reorder", "--size", "1X"}, "not a size"},
      {{"bench", "reorder", "--offset", "41"}, "not a UDP frame"},
      {{"bench", "reorder", "--convert", "fp64:int8"}, "not a conversion"},
      {{"bench", "reorder", "--device", "cpu", "--source", "device"}, "cannot read"},
      {{"bench", "ingest", "--queues", "0"}, "out of range"}};
  for (const auto& [arguments, expected] : cases) {
    const Outcome outcome = run_gpuwire(arguments);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, AllOf(testing::StartsWith("error[config]: "), HasSubstr(expected)));
    EXPECT_EQ(outcome.json["/ok"], "false");
    EXPECT_EQ(outcome.json["/error/layer"], "config");
  }
}

TEST(Command, PrintsHelpAndItsVersion) {
  EXPECT_THAT(Process({program("gpuwire"), "--version"}).finish().out,
              HasSubstr(std::string(version())));
  const Outcome help = Process({program("gpuwire"), "run", "--help"}).finish();
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, HasSubstr("--portable"));
}

TEST(Check, WarnsOfWhatTheMachineLacksAndExitsZero) {
  const Outcome outcome =
      run_gpuwire({"check", "examples/demo.yaml", "--set", "memory_regions.batches.affinity=99",
                   "--set", "master_core=1000"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("region 'batches' needs"), HasSubstr("core 1000")));
  EXPECT_EQ(outcome.json["/schema"], "1");
  EXPECT_EQ(outcome.json["/command"], "check");
  EXPECT_EQ(outcome.json["/error"], "null");
  EXPECT_EQ(outcome.json["/environment/gpuwire"], version());
  EXPECT_EQ(outcome.json["/environment/nic"], "null");
}

TEST(Check, SurvivesBinaryInputAndNeverOverwritesIt) {
  const Scratch scratch;
  const std::string path = scratch.write("c.yaml", "gpuwire: {cfg: {\xff\xfe: 1}}");
  EXPECT_EQ(run_gpuwire({"check", path}).json["/error/layer"], "config");
  EXPECT_EQ(Process({program("gpuwire"), "check", path, "--json", path}).finish().status, 2);
  EXPECT_THAT(read_text(path), testing::StartsWith("gpuwire"));
}

void expect_reorder_rows(const std::vector<std::string>& flags) {
  const Scratch scratch;
  const Outcome outcome = run_gpuwire(
      flags + std::vector<std::string>{"--size", "1K,333", "--offset", "42", "--convert",
                                       "copy,int16:fp16", "--total", "2M", "--iters", "3", "--csv",
                                       scratch.path("t"), "--samples", scratch.path("s")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json& json = outcome.json;
  EXPECT_EQ(json["/results/0/sample_bytes"], "1024");
  EXPECT_EQ(json["/results/3/convert"], "int16:fp16");
  EXPECT_EQ(json["/results/3/p99_us"], "null");
  EXPECT_NEAR(json.number("/results/3/ratio") * json.number("/results/3/limit_gb_per_s") /
                  json.number("/results/3/bw_gb_per_s"),
              1, 1e-9);
  EXPECT_THAT(read_text(scratch.path("t")),
              testing::StartsWith("sample_bytes,offset,convert,bw_gb_per_s,limit_gb_per_s"));
  EXPECT_THAT(read_text(scratch.path("s")),
              HasSubstr("333,42,int16:fp16," + json["/results/3/p50_us"].substr(0, 4)));
}

TEST(BenchReorder, GivesCheckedRowsOnTheCpu) {
  expect_reorder_rows({"bench", "reorder", "--device", "cpu"});
  expect_reorder_rows({"bench", "reorder", "--source", "host", "--batch", "64K", "--loss", "0.1",
                       "--duplicate", "0.1"});
}

TEST(BenchReorder, GivesCheckedRowsOnAGpu) {
  SKIP_WITHOUT_GPU();
  expect_reorder_rows({"bench", "reorder", "--source", "pinned"});
  expect_reorder_rows(
      {"bench", "reorder", "--source", "device", "--batch", "256K", "--loss", "0.1"});
  expect_reorder_rows({"bench", "reorder", "--source", "device", "--duplicate", "0.1"});
}

void expect_pipeline_rows(const std::string& flags) {
  const Outcome outcome = run_gpuwire(
      words("bench pipeline --size 1024 --queues 1,2 --convert int8:fp32 --ring 4M --batch 128K "
            "--seconds 0.2 --loss 0.01 --duplicate 0.01 " +
            flags));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/results/1/queues"], "2");
  for (const std::string row : {"/results/0/", "/results/1/"})
    EXPECT_EQ(outcome.json[row + "validated"], "true");
}

TEST(BenchPipeline, GivesCheckedRowsOnTheCpu) {
  expect_pipeline_rows("--device cpu");
}

TEST(BenchPipeline, GivesCheckedRowsOnAGpu) {
  SKIP_WITHOUT_GPU();
  expect_pipeline_rows("--source pinned");
  expect_pipeline_rows("--source device");
}

TEST(BenchIngest, GivesARowForEachPathBesideThePlainLoop) {
  const Outcome outcome =
      run_gpuwire({"bench", "ingest", "--size", "8000", "--queues", "2", "--seconds", "0.1",
                   "--trial-seconds", "0.05", "--steps", "2"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/results/0/path"], "plain");
  EXPECT_EQ(outcome.json["/results/1/gso"], "true");
  EXPECT_EQ(outcome.json["/results/2/gro"], "false");
  EXPECT_EQ(outcome.json["/results/2/plain_gbit_per_s"],
            outcome.json["/results/0/rate_gbit_per_s"]);
  EXPECT_THAT(outcome.err, HasSubstr("software device"));
}

TEST(BenchIngest, SweepsTheMatrixOfQueues) {
  const Outcome outcome =
      run_gpuwire(words("bench ingest --size 8000 --queues 1,2 --tx-queues 1,2 --path gso "
                        "--seconds 0.1 --trial-seconds 0.05 --steps 1"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  std::string cells;
  for (const std::string row : {"/results/0/", "/results/1/", "/results/2/", "/results/3/"})
    cells += outcome.json[row + "tx_queues"] + outcome.json[row + "queues"] + " ";
  EXPECT_EQ(cells, "11 21 12 22 ");
}

TEST(BenchRawLat, GivesCheckedRowsBesideThePlainLoop) {
  const Outcome outcome = run_gpuwire(
      words("bench raw-lat --size 64,1K --iters 50 --warmup-iters 5 --timeout-us 5000000"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json& json = outcome.json;
  EXPECT_EQ(json["/results/1/frame_bytes"], "1024");
  EXPECT_EQ(json["/results/1/iterations"], "50");
  EXPECT_EQ(json["/results/1/clock"], "kernel");
  EXPECT_EQ(json["/results/1/p999_us"], "null");
  EXPECT_LE(json.number("/results/1/submit_to_stamp_us"), json.number("/results/1/p50_us"));
  EXPECT_NEAR(json.number("/results/1/ratio") * json.number("/results/1/limit_us"),
              json.number("/results/1/p50_us"), 1e-6);
}

TEST(BenchRawLat, FailsWhenNothingArrives) {
  const Outcome outcome =
      run_gpuwire(words("bench raw-lat --size 64 --timeout-us 1000 --set "
                        "interfaces.receiver.rx.flow_isolation=true"));
  EXPECT_EQ(outcome.json["/error/layer"], "measurement");
  EXPECT_EQ(outcome.json["/results/0/sound"], "false");
}

TEST(BenchRecord, GivesARowForEachFormatAndLeavesNoFile) {
  const Scratch scratch;
  const Outcome outcome =
      run_gpuwire(words("bench record --total 16M --iters 1 --folder " + scratch.path("")));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json["/results/0/format"] + outcome.json["/results/1/format"], "pcapraw");
  EXPECT_GT(outcome.json.number("/results/1/ratio"), 0);
  EXPECT_THAT(scratch.names(), IsEmpty());
}

}  // namespace
}  // namespace gpuwire::test
