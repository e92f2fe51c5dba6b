// `gpuwire compare`, and the reading of result files.

#include <filesystem>

#include "support/command.h"
#include "support/results.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using testing::StartsWith;

std::string noisy(double noise) {
  return R"(, "noise": {"bw_gb_per_s": )" + std::to_string(noise) + "}";
}

class Compare : public testing::Test {
 protected:
  Outcome files(const std::string& before, const std::string& after,
                const std::string& flags = "") const {
    return run_gpuwire(words("compare " + scratch_.write("old.json", before) + " " +
                             scratch_.write("new.json", after) + " " + flags));
  }
  Outcome rows(const std::string& before, const std::string& after,
               const std::string& flags = "") const {
    return files(result_text("bench reorder", before), result_text("bench reorder", after), flags);
  }

  Scratch scratch_;
};

TEST_F(Compare, KnowsTheRowsOfThePipelineAndOfTheKvCache) {
  for (const std::string flags :
       {"pipeline --device cpu --size 1024 --ring 4M --batch 128K --seconds 0.1",
        "kv --local --mem-type cpu --layers 2 --block 4K --blocks 2 --iters 20"}) {
    const std::string file = scratch_.path("result.json");
    ASSERT_EQ(
        Process(words(program("gpuwire") + " bench " + flags + " --json " + file)).finish().status,
        0);
    const Outcome outcome = run_gpuwire({"compare", file, file});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("same")) << flags;
  }
}

TEST_F(Compare, OnlyAChangePastBothThresholdAndNoiseFails) {
  struct Case {
    double rate;
    double noise;
    const char* flags;
    const char* verdict;
  };
  for (const Case& test : {Case{100, 0.1, "", "same"},
                           {94, 0.1, "", "REGRESSION"},
                           {96, 0.1, "", "worse"},
                           {96, 0.1, "--threshold 3%", "REGRESSION"},
                           {94, 0.1, "--threshold 7", "worse"},
                           {94, 1.5, "", "within noise"},
                           {93, 1.5, "", "REGRESSION"},
                           {150, 0.1, "", "better"}}) {
    const Outcome outcome = rows(rate_row(64, 100, noisy(test.noise)),
                                 rate_row(64, test.rate, noisy(test.noise)), test.flags);
    EXPECT_EQ(outcome.json["/results/0/verdict"], test.verdict) << outcome.out;
    EXPECT_EQ(outcome.status, std::string(test.verdict) == "REGRESSION" ? 1 : 0);
    EXPECT_DOUBLE_EQ(outcome.json.number("/results/0/change_percent"), test.rate - 100);
    EXPECT_NEAR(outcome.json.number("/results/0/noise_percent"), 4.243 * test.noise, 0.01);
  }
}

TEST_F(Compare, MoreLatencyIsWorse) {
  const auto taking = [](const std::string& us) {
    return result_text("bench raw-lat", R"({"frame_bytes": 64, "p50_us": )" + us + "}");
  };
  EXPECT_EQ(files(taking("10"), taking("12")).status, 1);
  const Outcome sooner = files(taking("12"), taking("10"));
  EXPECT_EQ(sooner.status, 0);
  EXPECT_THAT(sooner.err, HasSubstr("no measure of noise"));
}

TEST_F(Compare, NewLossIsARegression) {
  const auto dropping = [](const std::string& count) {
    return result_text("run", "", "",
                       R"(, "rx": [{"packets": 10000, "dropped": {"kernel": )" + count + "}}]");
  };
  EXPECT_THAT(files(dropping("0"), dropping("100")).out, HasSubstr("REGRESSION"));
  EXPECT_EQ(files(dropping("0"), dropping("1")).status, 0);
}

TEST_F(Compare, MatchesRowsByNameAndFailsForOneThatIsGoneOrUnsound) {
  const std::string both = rate_row(64, 1) + "," + rate_row(128, 2);
  EXPECT_EQ(rows(both, rate_row(128, 2) + "," + rate_row(64, 1)).status, 0);
  EXPECT_EQ(rows(rate_row(64, 1), both).json["/results/1/verdict"], "new");
  for (const std::string& rest : {std::string(), "," + rate_row(128, 2, R"(, "sound": false)")}) {
    const Outcome outcome = rows(both, rate_row(64, 1) + rest);
    EXPECT_EQ(outcome.json["/results/1/verdict"], "MISSING");
    EXPECT_EQ(outcome.status, 1);
  }
}

TEST_F(Compare, ListsDifferencesInTheEnvironmentFirst) {
  const auto on = [](const std::string& cpu) {
    return result_text("bench reorder", rate_row(64, 1), R"("gpu": "G", "cpu": ")" + cpu + "\"");
  };
  EXPECT_THAT(files(on("A"), on("B")).out,
              StartsWith("Different environment:\n  cpu: A -> B\nSame"));
  EXPECT_THAT(files(on("A"), on("\\u001b[2J")).out, Not(HasSubstr("\033")));
}

TEST_F(Compare, FoldersOfRepeatsBringTheNoiseBetweenRuns) {
  for (const auto& [name, first] : {std::pair{"old/", 80}, {"new/", 70}}) {
    std::filesystem::create_directory(scratch_.path(name));
    for (const int step : {0, 20, 40}) {
      scratch_.write(name + std::to_string(step) + ".json",
                     result_text("bench reorder", rate_row(64, first + step, noisy(0.1))));
    }
  }
  const Outcome outcome = run_gpuwire({"compare", scratch_.path("old"), scratch_.path("new")});
  EXPECT_EQ(outcome.json.number("/results/0/new"), 90);
  EXPECT_EQ(outcome.json["/results/0/verdict"], "within noise");
  EXPECT_THAT(outcome.err, HasSubstr("could hide a regression"));
}

TEST_F(Compare, NothingToCompareIsNoPass) {
  const std::string good = result_text("bench reorder", rate_row(64, 1));
  EXPECT_THAT(rows("", "").err, HasSubstr("no sound figure in common"));
  EXPECT_THAT(files(good, result_text("run", "")).err, HasSubstr("two results of one command"));
  std::string failed = good;
  failed.replace(failed.find("true"), 4, R"(false, "error": {"layer": "peer", "message": "gone"})");
  const Outcome outcome = files(good, failed);
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the new run new failed: error[peer]: gone"));
}

TEST_F(Compare, NamesAFileThatIsDamagedOrTooNew) {
  const std::string good = result_text("bench reorder", rate_row(64, 1));
  for (const std::string& text :
       {good.substr(0, 50), std::string(), std::string("[1]"), std::string(R"({"schema": 1})"),
        std::string(100000, '['), result_text("run", "7"),
        result_text("run", "", "", R"(, "warnings": 3)")}) {
    const Outcome outcome = files(good, text);
    EXPECT_THAT(outcome.err, HasSubstr("new.json is damaged, or not a result file"));
    EXPECT_EQ(outcome.json["/error/layer"], "input");
  }
  EXPECT_THAT(files(R"({"schema": 2})", good).err,
              HasSubstr("old.json has the newer schema 2; this gpuwire reads up to 1"));
}

TEST_F(Compare, KnowsTheRowsOfRealRuns) {
  for (const std::string line :
       {"run examples/small_packets.yaml --portable --seconds 0.3",
        "bench xfer --local --all --sweep-start-size 1024 --sweep-max-size 4096 --iters 50",
        "bench reorder --device cpu --size 256,512 --total 1M --batch 1M --iters 3",
        "bench plugin cpu --seconds 0.05 --warmup-seconds 0"}) {
    const std::string path = scratch_.path("real.json");
    const Outcome ran =
        Process(std::vector{program("gpuwire")} + words(line + " --json " + path)).finish();
    ASSERT_EQ(ran.status, 0) << ran.err;
    const Outcome outcome = run_gpuwire({"compare", path, path});
    EXPECT_EQ(outcome.status, 0) << line << outcome.err;
    EXPECT_EQ(outcome.json["/results/0/verdict"], "same") << line;
    EXPECT_THAT(outcome.out, Not(HasSubstr("=-"))) << "a row lacks a key that names it";
  }
}

}  // namespace
}  // namespace gpuwire::test
