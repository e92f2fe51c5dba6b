#pragma once

// Public captures and DAQIRI's example configs. They are not part of the project: the tests look
// for them in ../shared, or in the folder that GPUWIRE_SHARED names.

#include <csignal>
#include <filesystem>
#include <thread>

#include "conformance/suites/wires.h"
#include "engines/capture/capture.h"
#include "support/network.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {

inline std::string sha256_of(const std::string& path) {
  return Process({"sha256sum", path}).finish().out.substr(0, 64);
}

class SharedFiles : public testing::Test {
 protected:
  void SetUp() override {
    const char* chosen = std::getenv("GPUWIRE_SHARED");
    folder_ = chosen != nullptr ? chosen : "../shared";
    if (!std::filesystem::exists(folder_ + "/captures/expected.json"))
      GTEST_SKIP() << folder_ << " is absent";
  }

  /// Replays the DIFI captures on side 0, into an engine on side 1.
  void expect_digests(
      const std::string& engine, const std::string& address, const std::string& replay,
      const std::function<std::vector<std::string>(int, std::vector<std::string>)>& on) const {
    const std::string captures = folder_ + "/captures/";
    const Json expected(read_text(captures + "expected.json"));
    for (const std::string name :
         {"Example1_1Msps_8bits.pcapng", "Example3_500Msps_8bits.pcapng"}) {
      const Scratch scratch;
      const std::string config = edited(scratch, captures + "difi.yaml",
                                        {{"stream_type: socket", "stream_type: raw"},
                                         {"address: 127.0.0.1", "address: " + address},
                                         {"socket_config:", "#"},
                                         {"timeout_us: 200000", "timeout_us: 20000000"}});
      Process receiver(on(1, gpuwire_with({"run", config, "--seconds", "100", "--output",
                                           scratch.path("out"), "--set", "engine=" + engine})));
      receiver.wait_for("running for");
      ASSERT_EQ(Process(on(0, words("tcpreplay -i " + replay) + std::vector{captures + name}))
                    .finish()
                    .status,
                0);
      receiver.signal(SIGINT);
      EXPECT_EQ(receiver.finish().json["/rx/0/engine"], engine);
      EXPECT_EQ(sha256_of(scratch.path("out")), expected["/" + name + "/output_sha256"])
          << engine << " " << name;
    }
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
      for (const detail::PacketView& view : got.packets) {
        peer.send(port, bytes_of({view.header + view.payload_offset, view.payload_size}));
        std::this_thread::sleep_for(1ms);  // The socket's buffer may be small.
      }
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
      EXPECT_EQ(sha256_of(scratch.path("out")), expected[entry + "output_sha256"]);
    }
  }

  std::string folder_;
};

}  // namespace gpuwire::test
