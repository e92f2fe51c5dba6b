// `gpuwire bench plugin`, with the reference plug-ins and with ones that go wrong.

#include <csignal>
#include <filesystem>
#include <thread>

#include "support/command.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using Words = std::vector<std::string>;

std::string test_plugin(const std::string& name) {
  return program("test-plugins/" + name + ".so");
}

Words command(const std::string& flags, const Words& environment = {}) {
  return Words{"env"} + environment + gpuwire_with(words("bench plugin " + flags));
}

Outcome run(const std::string& flags, const Words& environment = {}) {
  return Process(command(flags + " --seconds 0.2 --warmup-seconds 0.05", environment)).finish();
}

std::string error_in(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, outcome.json["/error/layer"] == "config" ? 2 : 1) << outcome.err;
  return outcome.json["/error/layer"] + ": " + outcome.json["/error/message"];
}

std::string total(const Outcome& outcome, const std::string& key) {
  for (int i = 0;; ++i) {
    const std::string row = "/results/" + std::to_string(i) + "/";
    if (outcome.json[row + "row"] != "interval") return outcome.json[row + key];
  }
}

/// Whether the process whose id follows `label` in `text` ends soon.
bool ends(const std::string& text, const std::string& label) {
  const std::string stat =
      "/proc/" + std::to_string(std::stoi(text.substr(text.find(label) + label.size()))) + "/stat";
  return eventually([&] {
    const std::string state = read_text(stat);
    return state.empty() || state.find(") Z") != std::string::npos;
  });
}

class ReferencePlugin : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (GetParam() == std::string("cuda")) SKIP_WITHOUT_GPU();
    plugin_ = GetParam() == std::string("cpu_v1") ? test_plugin("cpu_v1") : GetParam();
  }

  void expect_the_engines_counts(const std::string& flags) const {
    for (const std::string workload : {"eth-recv", "eth-send", "eth-bidir"}) {
      const Outcome outcome = run(plugin_ + " --grace 10 --workload " + workload + " " + flags);
      SCOPED_TRACE(workload + " " + flags + "\n" + outcome.err);
      ASSERT_EQ(outcome.status, 0);
      for (const auto& [own, engines] :
           {std::pair("jobs_processed", "packets"), std::pair("bytes_processed", "bytes")}) {
        const double received = outcome.json.number(std::string("/rx/0/") + engines);
        const double sent = outcome.json.number(std::string("/tx/0/") + engines);
        EXPECT_GT(received, 0);
        EXPECT_EQ(std::stod(total(outcome, own)),
                  (workload != "eth-send" ? received : 0) + (workload != "eth-recv" ? sent : 0));
      }
      EXPECT_EQ(total(outcome, "sound"), "true");
      EXPECT_NE(total(outcome, "stop_us"), "null");
    }
  }

  std::string plugin_;
};

TEST_P(ReferencePlugin, CountsWhatTheEngineCountsOverLoopback) {
  expect_the_engines_counts("--param read=100 --blocks 5 --set bench_tx.payload_size=333");
  // The CPU's plug-in gets host memory instead.
  const std::string on_gpu = gpu_count() > 0 ? "--in-process" : "--in-process --portable";
  expect_the_engines_counts(
      on_gpu +
      " --set memory_regions.incoming.kind=device --set memory_regions.outgoing.kind=device");
}

TEST_P(ReferencePlugin, CountsWhatTheEngineCountsOverUdp) {
  const std::string address = "udp://127.0.0.1:" + std::to_string(free_port());
  expect_the_engines_counts(
      "--config examples/demo.yaml --portable --set interfaces.receiver.socket_config.local_addr=" +
      address + " --set interfaces.sender.socket_config.remote_addr=" + address);
}

TEST_P(ReferencePlugin, ReportsIntervalsThatAddUp) {
  const Outcome outcome = run(plugin_ + " --interval 0.05");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  double jobs = 0;
  int rows = 0;
  for (; outcome.json["/results/" + std::to_string(rows) + "/row"] == "interval"; ++rows)
    jobs += outcome.json.number("/results/" + std::to_string(rows) + "/jobs_processed");
  EXPECT_THAT(rows, AllOf(testing::Ge(2), testing::Le(4)));  // A late reading joins two.
  EXPECT_NEAR(
      std::stod(total(outcome, "mjobs_per_s")) * std::stod(total(outcome, "seconds")) * 1e6 / jobs,
      1, 1e-9);
  EXPECT_GT(std::stod(total(outcome, "jobs_processed")), jobs);
}

TEST_P(ReferencePlugin, RefusesWhatItCannotRun) {
  EXPECT_THAT(error_in(run(plugin_ + " --param reed=1")), HasSubstr("only parameter is read"));
  EXPECT_THAT(error_in(run(plugin_ + " --threads 2000")), HasSubstr("config: --threads is 2000"));
  EXPECT_THAT(error_in(run(plugin_ + " --workload eth-bidir --blocks 1")),
              HasSubstr("raise --blocks"));
  EXPECT_THAT(run(plugin_ + " --workload eth-rcv").err, HasSubstr("Did you mean 'eth-recv'"));
}

TEST_P(ReferencePlugin, StopsCleanlyAtAnInterrupt) {
  Process endless(command(plugin_ + " --workload eth-bidir --seconds 200 --interval 0.05"));
  endless.wait_for("interval");
  endless.signal(SIGINT);
  const Outcome outcome = endless.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("RX complete"));
}

INSTANTIATE_TEST_SUITE_P(Each, ReferencePlugin, testing::Values("cpu", "cpu_v1", "cuda"),
                         [](const auto& plugin) {
                           return (std::array{"Cpu", "OfVersion1", "Gpu"}[plugin.index]);
                         });

TEST(PluginFaults, OfLoadingHaveTheirEvidence) {
  const Scratch scratch;
  Bytes foreign = read_bytes(test_plugin("faulty"));
  foreign[18] = 21;  // e_machine.
  EXPECT_THAT(error_in(run("/absent/x.so")), HasSubstr("load: cannot open /absent/x.so"));
  EXPECT_THAT(error_in(run(scratch.write("text.so", std::string("hello")))),
              HasSubstr("not a shared library"));
  EXPECT_THAT(error_in(run(scratch.write("foreign.so", foreign))),
              AllOf(HasSubstr("load: "), HasSubstr("for POWER")));
  EXPECT_THAT(error_in(run(test_plugin("lacks_library"))),
              AllOf(HasSubstr("load: "), HasSubstr("libgpuwire_elsewhere.so")));
  EXPECT_THAT(error_in(run(test_plugin("lacks_symbol"))),
              AllOf(HasSubstr("load: "), HasSubstr("symbol: defined_elsewhere")));
  EXPECT_THAT(error_in(run(test_plugin("no_entry"))),
              AllOf(HasSubstr("registration: "), HasSubstr("gpuwire_plugin_entry")));
  for (const auto& [fault, layer, evidence] : std::vector<std::array<std::string, 3>>{
           {"crash", "load", "signal 11 (Segmentation fault) during loading"},
           {"no-table", "registration", "no table"},
           {"short", "registration", "struct_size of 16"},
           {"no-start", "registration", "lacks start"},
           {"no-nop", "registration", "'nop'"},
           {"abi", "version", "ABI 7, and this gpuwire has ABI 1"}}) {
    EXPECT_THAT(error_in(run(test_plugin("faulty"), {"FAULT=" + fault})),
                AllOf(testing::StartsWith(layer), HasSubstr(evidence)));
  }
}

TEST(PluginFaults, OfEachCallNameTheCall) {
  for (const std::string call : {"init", "device_query", "start", "synchronize", "shutdown"}) {
    for (const auto& [how, evidence] : std::map<std::string, std::string>{
             {"fail", call + " of work returned 42: as ordered"},
             {"crash", "signal 11 (Segmentation fault) in " + call + " of work"},
             {"exit", "exited with status 0 in " + call},
             {"hang", call + " of work, and was killed"}}) {
      const Outcome outcome = run(test_plugin("faulty") + " --workload work --grace 0.3 --param " +
                                  call + "=" + how + (how == "hang" ? " --setup-timeout 1.5" : ""));
      EXPECT_THAT(error_in(outcome), AllOf(testing::StartsWith("runtime: "), HasSubstr(evidence)));
      EXPECT_THAT(outcome.json["/plugin_output"], HasSubstr("in " + call));
      EXPECT_THAT(outcome.err, HasSubstr("last words"));
      EXPECT_THAT(outcome.out, Not(HasSubstr("last words")));
      if (call != "synchronize" && call != "shutdown") continue;
      EXPECT_EQ(total(outcome, "jobs_processed"), "7");
      EXPECT_EQ(total(outcome, "sound"), "false");
    }
  }
}

TEST(PluginFaults, TheSmokeTestComesFirst) {
  const std::string flags =
      test_plugin("faulty") + " --workload work --grace 0.3 --param smoke=1 --param synchronize=";
  for (const std::string how : {"crash", "hang", "idle"}) {
    const Outcome outcome = run(flags + how);
    EXPECT_THAT(error_in(outcome), AllOf(HasSubstr("runtime: "), HasSubstr("the smoke test, nop")));
    EXPECT_EQ(outcome.out, "");
  }
}

TEST(PluginFaults, OfTheWorkMakeItUnsound) {
  const std::string flags = test_plugin("faulty") + " --grace 0.3 --workload ";
  const Outcome early = run(flags + "work --param synchronize=leave");
  EXPECT_EQ(total(early, "sound"), "false");
  EXPECT_THAT(early.err, HasSubstr("ended before the stop flag"));
  const Outcome oversize = run(flags + "send --param synchronize=oversize");
  EXPECT_THAT(error_in(oversize), HasSubstr("runtime: 1 of the plug-in's packets did not fit"));
  EXPECT_EQ(oversize.json["/tx/0/packets"], "0");
  EXPECT_THAT(error_in(run(flags + "work --param synchronize=freeze")), HasSubstr("was killed"));
}

TEST(PluginFaults, LeaveNoProcessBehind) {
  const std::string flags = test_plugin("faulty") + " --workload work --param synchronize=";
  const Outcome forked = run(flags + "fork --grace 0.2");
  EXPECT_TRUE(ends(forked.err, "last words of "));
  EXPECT_TRUE(ends(forked.err, "helper "));

  Process parent(command(flags + "hang --seconds 100"));
  parent.wait_for("in synchronize");
  parent.signal(SIGKILL);
  EXPECT_TRUE(ends(parent.finish().err, "last words of "));
}

TEST(PluginNames, AreNeverLookedUpInTheCurrentDirectory) {
  const std::string folder = program("test-plugins");
  for (const std::string path : {"", ".", "::", "../test-plugins"}) {
    for (const std::string name : {"faulty", "faulty.so"}) {
      EXPECT_THAT(error_in(run(name, {"--chdir", folder, "GPUWIRE_PLUGIN_PATH=" + path})),
                  HasSubstr("load: there is no plug-in"));
    }
  }
  EXPECT_EQ(run("./faulty.so", {"--chdir", folder}).status, 0);
  EXPECT_EQ(run("faulty", {"GPUWIRE_PLUGIN_PATH=/absent:" + folder}).status, 0);
}

TEST(PluginNames, AreListedEvenBesideBrokenOnes) {
  const Outcome outcome =
      run("--list", {"GPUWIRE_PLUGIN_PATH=" + program("test-plugins"), "FAULT=crash"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("cpu (on the cpu)"), HasSubstr("eth-bidir")));
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("faulty.so died of signal"), HasSubstr("lacks_symbol.so")));
  EXPECT_EQ(outcome.json["/results/0/workloads/1"], "eth-recv");
}

}  // namespace
}  // namespace gpuwire::test
