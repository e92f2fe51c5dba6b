// `gpuwire run`, through the built program.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/posix.h"
#include "support/captures.h"
#include "support/command.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class RunCommand : public testing::Test {
 protected:
  std::vector<std::string> on_capture(const std::vector<std::uint32_t>& counters,
                                      std::size_t samples = 8) const {
    return {"run", config_, "--pcap",
            scratch_.write("in.pcap", capture_of(counted_frames(counters, samples)))};
  }

  Scratch scratch_;
  const std::string config_ = scratch_.write("c.yaml", kLoopbackYaml);
  const std::string out_ = scratch_.path("out");
  const std::vector<std::string> to_file_{"--output", out_};
};

TEST_F(RunCommand, WritesZerosForAbsentBatchesAndListsTheGaps) {
  const Outcome outcome = run_gpuwire(on_capture({1, 2, 14, 200, 201}) + to_file_);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(read_bytes(out_) == Bytes(8) + noise(8, 1) + noise(8, 2) + Bytes(88) + noise(8, 14) +
                                      Bytes(1480) + noise(8, 200) + noise(8, 201) + Bytes(16));
  EXPECT_EQ(read_text(out_ + ".gaps.csv"),
            "kind,first_slot,slots,first_byte,bytes\nbefore_first,0,1,0,8\nmissing,3,11,24,88\n"
            "missing,15,185,120,1480\nafter_last,202,2,1616,16\n");
  EXPECT_EQ(outcome.json["/reorder/0/missing"], "196");
  EXPECT_THAT(
      outcome.out,
      testing::ContainsRegex(
          "RX complete: interface=port queue=0 packets=5 bytes=270 bursts=1 seconds=[0-9.]+ "));
}

TEST_F(RunCommand, JustContinuesTheFileAfterAResync) {
  ASSERT_EQ(run_gpuwire(on_capture(count_up(9000, 9004) + count_up(0, 8)) + to_file_).status, 0);
  EXPECT_EQ(read_bytes(out_).size(), 96);
  EXPECT_THAT(read_text(out_ + ".gaps.csv"), testing::EndsWith("bytes\nresync,4,0,32,0\n"));
}

TEST_F(RunCommand, WritesANumPyArray) {
  ASSERT_EQ(
      run_gpuwire(
          on_capture({0, 1, 2, 3}) +
          setting(
              {"interfaces.rx.reorder_configs.data_types={input_type: int8, output_type: fp16}"}) +
          std::vector<std::string>{"--output", out_ + ".npy"})
          .status,
      0);
  const std::string file = read_text(out_ + ".npy");
  EXPECT_EQ(file.substr(0, 10), std::string("\x93NUMPY\1\0v\0", 10));
  EXPECT_THAT(
      file.substr(10, 118),
      AllOf(testing::StartsWith("{'descr': '<f2', 'fortran_order': False, 'shape': (32,), } "),
            testing::EndsWith(" \n")));
  EXPECT_EQ(
      Bytes(file.begin() + 128, file.end()),
      expected_for({0, 1, 2, 3}, 8, DataTypes{SampleType::int8, SampleType::fp16}).batches[0].data);
}

TEST_F(RunCommand, LeavesAnExistingOutputAloneOnBadInput) {
  scratch_.write("out", "precious");
  const std::vector<std::string> good = on_capture({0, 1}) + words("--force");
  EXPECT_EQ(run_gpuwire(good + to_file_ + setting({"version=9"})).status, 2);
  EXPECT_EQ(run_gpuwire(good + to_file_ + setting({"memory_regions.batches.buf_size=8"})).status,
            2);
  EXPECT_EQ(run_gpuwire(good + to_file_ + setting({"interfaces.rx.flows.match.udp_dst=1"})).status,
            1);
  EXPECT_THAT(run_gpuwire(good + to_file_ +
                          setting({"interfaces.rx.reorder_configs.payload_byte_offset=999"}))
                  .err,
              HasSubstr("2 packets were malformed"));
  EXPECT_EQ(run_gpuwire(std::vector<std::string>{"run", config_, "--pcap", config_} + to_file_)
                .json["/error/layer"],
            "input");
  EXPECT_EQ(run_gpuwire(good + std::vector<std::string>{"--output", good[3]}).status, 2);
  EXPECT_THAT(scratch_.names(), ElementsAre("c.yaml", "in.pcap", "out"));

  scratch_.write("in.pcap", read_bytes(good[3]) + Bytes(99, 255));
  EXPECT_THAT(run_gpuwire(good + to_file_).err, HasSubstr("out.partial"));
  EXPECT_EQ(read_bytes(out_ + ".partial").size(), 32);
  EXPECT_EQ(read_text(out_), "precious");
}

TEST_F(RunCommand, FailsOnAFullDisk) {
  for (const std::uint32_t count : {4, 2000}) {
    const std::vector<std::string> run = on_capture(count_up(0, count), 1000);
    const Outcome outcome = run_gpuwire(run + std::vector<std::string>{"--output", "/dev/full"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.json["/error/layer"], "system");
    EXPECT_THAT(outcome.err, HasSubstr("No space left"));
  }
  EXPECT_EQ(Process({program("gpuwire"), "check", config_, "--json", "/dev/full"}).finish().status,
            1);
}

TEST_F(RunCommand, KeepsWhatFittedWhenAFileReachesItsLimit) {
  const Outcome outcome =
      Process(std::vector<std::string>{"sh", "-c", "ulimit -f 2000 && exec \"$@\"", "sh"} +
              gpuwire_with(on_capture(count_up(0, 4000), 1000) + to_file_))
          .finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.json["/error/layer"], "system");
  const Bytes kept = read_bytes(out_ + ".partial");
  ASSERT_EQ(kept.size(), 1024000);
  EXPECT_EQ(Bytes(kept.end() - 1000, kept.end()), noise(1000, 1023));
}

TEST_F(RunCommand, UsesNoMoreMemoryForALongCapture) {
  const std::vector<std::string> run =
      on_capture(count_up(0, 1000), 2000) + std::vector<std::string>{"--output", "/dev/null"};
  const long before = run_gpuwire(run).peak_kib;
  const std::string records = read_text(run[3]).substr(24);
  for (int i = 0; i < 60; ++i) std::ofstream(run[3], std::ios::app | std::ios::binary) << records;
  const Outcome outcome = run_gpuwire(run);
  EXPECT_EQ(outcome.json["/reorder/0/placed"], "61000");
  EXPECT_LT(outcome.peak_kib, before + 16384);
}

TEST_F(RunCommand, VerifiesTheDemoAndAccountsForEveryPacket) {
  const std::string uri = "=udp://127.0.0.1:" + std::to_string(free_port());
  const Outcome outcome = run_gpuwire(
      std::vector<std::string>{"run", "examples/demo.yaml", "--portable", "--seconds", "1"} +
      setting({"interfaces.receiver.socket_config.local_addr" + uri,
               "interfaces.sender.socket_config.remote_addr" + uri,
               "interfaces.sender.tx.queues.pacing_mbps=100",
               "interfaces.receiver.socket_config.gro=false",
               "bench_tx.sequence_number_start=4294967000"}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json& json = outcome.json;
  EXPECT_EQ(json.number("/tx/0/packets"),
            json.number("/reorder/0/received") + json.number("/rx/0/dropped/kernel"));
  EXPECT_GT(json.number("/reorder/0/missing"), 0);
  EXPECT_GT(json.number("/reorder/0/duplicate"), 0);
  EXPECT_GT(json.number("/reorder/0/verified_batches"), 0);
  EXPECT_EQ(json["/reorder/0/resyncs"], "0");
  EXPECT_EQ(json["/reorder/0/backend"], gpu_count() > 0 ? "gpu" : "cpu");
  EXPECT_LE(json.number("/tx/0/rate_gbit_per_s"), 0.1);
}

TEST_F(RunCommand, StopsCleanlyOnASignalAndStillReports) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::uint16_t port = free_port();
    Process process(gpuwire_with(std::vector<std::string>{"run", config_, "--seconds", "100"} +
                                 to_file_ + setting(as_udp_server("127.0.0.1", port))));
    process.wait_for("listening");
    Peer().send(port, counted(1));
    process.signal(signal);
    const Outcome outcome = process.finish();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.json["/reorder/0/placed"], "1");
    EXPECT_EQ(read_bytes(out_), Bytes(8) + noise(8, 1) + Bytes(16));
  }
}

TEST_F(RunCommand, OneSignalEndsEveryCommandThatWaitsForAPipe) {
  const std::string pipe = scratch_.path("pipe");
  const std::string result = scratch_.path("result.json");
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const Bytes file = capture_of(counted_frames({0, 1}));
  for (const bool has_begun : {false, true}) {
    for (const std::string& command : {"run " + config_ + " --pcap ",
                                       "run " + config_ + " --replay ", std::string("inspect ")}) {
      const detail::FileDescriptor writer(has_begun ? open(pipe.c_str(), O_RDWR | O_CLOEXEC) : -1);
      ASSERT_EQ(write(writer.get(), file.data(), file.size()), has_begun ? std::ssize(file) : -1);
      Process process(std::vector{program("gpuwire")} +
                      words(command + pipe + " --json " + result));
      ASSERT_TRUE(eventually([&] {
        return std::filesystem::exists(result + ".partial") &&
               detail::await(writer.get(), POLLIN, detail::kAtOnce) == 0;
      }));
      process.signal(SIGTERM);
      EXPECT_EQ(process.finish().status, 0) << command;
      EXPECT_EQ(Json(read_text(result))["/ok"], "true") << command;
    }
  }
}

TEST_F(RunCommand, SaysSoAndSucceedsWhenItHearsNothing) {
  const Outcome outcome = run_gpuwire({"run", config_, "--mode", "rx", "--seconds", "0.05"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("packets=0 "));
  EXPECT_EQ(outcome.json["/warnings/0"], "no packets were received");
}

TEST_F(RunCommand, RefusesASocketBenchWithNoSocket) {
  const std::string config =
      scratch_.write("m.yaml", kLoopbackYaml + "socket_bench_client: {send: true}\n");
  EXPECT_THAT(run_gpuwire({"run", config}).err, HasSubstr("no interface is a socket client"));
}

}  // namespace
}  // namespace gpuwire::test
