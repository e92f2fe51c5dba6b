// Public captures and DAQIRI's example configs. They are not part of the project: the tests look
// for them in ../shared, or in the folder that GPUWIRE_SHARED names.

#include <csignal>
#include <filesystem>
#include <thread>

#include "engines/capture/capture.h"
#include "support/command.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class SharedFiles : public testing::Test {
 protected:
  void SetUp() override {
    const char* chosen = std::getenv("GPUWIRE_SHARED");
    folder_ = chosen != nullptr ? chosen : "../shared";
    if (!std::filesystem::exists(folder_ + "/captures/expected.json"))
      GTEST_SKIP() << folder_ << " is absent";
  }

  std::vector<std::string> configs() const {
    std::vector<std::string> paths;
    for (const auto& entry : std::filesystem::directory_iterator(folder_ + "/daqiri-configs"))
      paths.push_back(entry.path());
    return paths;
  }

  static Outcome run_live(const std::vector<std::string>& run, const std::string& capture) {
    const std::uint16_t port = free_port();
    const std::string number = std::to_string(port);
    const bool difi = run[1].ends_with("difi.yaml");
    Process receiver(
        gpuwire_with(run + std::vector<std::string>{
                               "--seconds", "100", "--set",
                               "interfaces.socket_config.local_addr=udp://127.0.0.1:" + number,
                               "--set", "interfaces.rx.queues.timeout_us=20000000", "--set",
                               (difi ? "interfaces.rx.flex_items.udp_dst_port="
                                     : "interfaces.rx.flows.match.udp_dst=") +
                                   number}));
    receiver.wait_for("running for");
    const Peer peer;
    const auto file = detail::open_capture(capture);
    for (auto got = file->receive({}, {}); !got.ended; got = file->receive({}, {})) {
      const detail::PacketView& view = got.packets[0];
      peer.send(port, bytes_of({view.header + view.payload_offset, view.payload_size}));
      std::this_thread::sleep_for(1ms);  // The socket's buffer may be small.
    }
    receiver.signal(SIGINT);
    return receiver.finish();
  }

  void expect_captures(bool live, const std::string& packets, const std::string& batches) const {
    const std::string captures = folder_ + "/captures/";
    const Json expected(read_text(captures + "expected.json"));
    const std::string backend = batches == "host" ? "cpu" : "gpu";
    for (const std::string name :
         {"Example1_1Msps_8bits.pcapng", "Example3_500Msps_8bits.pcapng", "g711a.pcap"}) {
      SCOPED_TRACE(name + " from " + packets);
      const Scratch scratch;
      const std::string entry = "/" + name + "/";
      const std::vector<std::string> run{
          "run",      captures + expected[entry + "config"],
          "--output", scratch.path("out"),
          "--set",    "memory_regions.packets.kind=" + packets,
          "--set",    "memory_regions.batches.kind=" + batches,
          "--set",    "interfaces.rx.reorder_configs.reorder_type=" + backend};
      const Outcome outcome =
          live ? run_live(run, captures + name)
               : run_gpuwire(run + std::vector<std::string>{"--pcap", captures + name});
      ASSERT_EQ(outcome.status, 0) << outcome.err;
      for (const std::string key :
           {"received", "placed", "missing", "batches", "duplicate", "late", "malformed"}) {
        EXPECT_EQ(outcome.json["/reorder/0/" + key], expected[entry + key]) << key;
      }
      EXPECT_EQ(outcome.json["/reorder/0/backend"], backend);
      EXPECT_EQ(Process({"sha256sum", scratch.path("out")}).finish().out.substr(0, 64),
                expected[entry + "output_sha256"]);
    }
  }

  std::string folder_;
};

TEST_F(SharedFiles, CapturesGiveTheirDigestsFromTheFile) {
  expect_captures(false, "host", "host");
}

TEST_F(SharedFiles, CapturesGiveTheirDigestsOverUdp) {
  expect_captures(true, "host", "host");
}

TEST_F(SharedFiles, CapturesGiveTheirDigestsOnAGpu) {
  SKIP_WITHOUT_GPU();
  for (const bool live : {false, true}) {
    for (const std::string packets : {"host_pinned", "device"})
      expect_captures(live, packets, "device");
  }
}

TEST_F(SharedFiles, EveryDaqiriConfigPassesCheck) {
  ASSERT_EQ(configs().size(), 33);
  for (const std::string& path : configs()) {
    const Outcome outcome = run_gpuwire({"check", path});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, Not(HasSubstr("unknown key")));
  }
}

TEST_F(SharedFiles, DaqiriLoopbackAndReorderConfigsRunPortably) {
  int ran = 0;
  for (const std::string& path : configs()) {
    const std::string name = std::filesystem::path(path).filename();
    const bool reorders = name.find("reorder") != std::string::npos;
    if (!reorders && name.find("sw_loopback") == std::string::npos) continue;
    SCOPED_TRACE(name);
    const Outcome outcome = run_gpuwire({"run", path, "--portable", "--seconds", "0.3"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    ++ran;
    if (name.starts_with("daqiri_bench_raw_rx_")) continue;  // It has no sender.
    EXPECT_GT(outcome.json.number("/rx/0/packets"), 0);
    EXPECT_EQ(outcome.json["/rx/0/packets"], outcome.json["/tx/0/packets"]);
    if (!reorders) continue;
    EXPECT_EQ(outcome.json["/reorder/0/malformed"], "0");
    EXPECT_GT(outcome.json.number("/reorder/0/verified_batches"), 0);
  }
  EXPECT_EQ(ran, 9);
}

}  // namespace
}  // namespace gpuwire::test
