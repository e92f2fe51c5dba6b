// Public captures and DAQIRI's example configs. They are not part of the project: the tests look
// for them in ../shared, or in the folder that GPUWIRE_SHARED names.

#include <csignal>
#include <filesystem>
#include <thread>

#include "engines/capture/capture.h"
#include "support/network.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"
#include "support/wires.h"

namespace gpuwire::test {
namespace {

std::string sha256_of(const std::string& path) {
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
      EXPECT_EQ(sha256_of(scratch.path("out")), expected[entry + "output_sha256"]);
    }
  }

  std::string folder_;
};

TEST_F(SharedFiles, CapturesGiveTheirDigestsFromTheFile) {
  expect_captures(false, "host", "host");
}

TEST_F(SharedFiles, InspectWritesConfigsThatPlaceEveryPacket) {
  const std::string captures = folder_ + "/captures/";
  const Json expected(read_text(captures + "expected.json"));
  for (const auto& [name, bit, width, samples] :
       {std::tuple<std::string, int, int, int>{"Example1_1Msps_8bits.pcapng", 12, 4, 28},
        {"Example3_500Msps_8bits.pcapng", 12, 4, 28},
        {"g711a.pcap", 16, 16, 12}}) {
    SCOPED_TRACE(name);
    const Scratch scratch;
    const std::string config = scratch.path("made.yaml");
    const Json found = run_gpuwire({"inspect", captures + name, "--emit-config", config}).json;
    EXPECT_EQ(found.number("/results/0/counter/bit_offset"), bit);
    EXPECT_EQ(found.number("/results/0/counter/bit_width"), width);
    EXPECT_EQ(found.number("/results/0/samples_offset"), samples);
    EXPECT_EQ(found["/results/0/missing"], expected["/" + name + "/missing"]);
    const Json ran = run_gpuwire({"run", config, "--pcap", captures + name}).json;
    for (const std::string key : {"placed", "missing"})
      EXPECT_EQ(ran["/reorder/0/" + key], expected["/" + name + "/" + key]) << key;
  }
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

TEST_F(SharedFiles, TcpreplayIntoAfPacketGivesTheDigests) {
  SKIP_WITHOUT_PROGRAM("tcpreplay");
  const TwoHosts hosts;
  if (!hosts.ready()) GTEST_SKIP() << TwoHosts::kNeeds;
  for (const int side : {0, 1})
    hosts.shell(side, "ip link set veth" + std::to_string(side) + " mtu 9200");
  expect_digests("af_packet", "veth1", "veth0 --topspeed",
                 [&](int side, const auto& command) { return hosts.on(side, command); });
}

TEST_F(SharedFiles, VmTcpreplayIntoAfXdpAndDpdkGivesTheDigests) {
  SKIP_OUTSIDE_VM();
  SKIP_WITHOUT_PROGRAM("tcpreplay");
  const auto wire = lay_veth(9200);
  for (const auto& [engine, address] :
       {std::pair("af_xdp", "wire1"),
        std::pair("dpdk", "'net_af_packet0,iface=wire1,framesz=10240,blocksz=40960'")}) {
    expect_digests(engine, address, "wire0 --pps 300", [](int, auto command) { return command; });
  }
}

TEST_F(SharedFiles, VmDaqirisRoceConfigRunsWithItsAddressesReplaced) {
  SKIP_OUTSIDE_VM();
  const Scratch scratch;
  const std::string config =
      edited(scratch, folder_ + "/daqiri-configs/daqiri_bench_rdma_tx_rx.yaml",
             {{"10.100.1.1", "192.0.2.2"}, {"10.100.3.1", "192.0.2.1"}});
  const Outcome outcome =
      run_gpuwire({"run", config, "--portable", "--seconds", "200", "--set",
                   "rdma_bench_server.iterations=3", "--set", "rdma_bench_client.iterations=3"});
  for (const std::string end : {"Server", "Client"}) {
    EXPECT_THAT(
        outcome.out,
        HasSubstr(
            end +
            " complete: sent_packets=3 recv_packets=3 sent_bytes=24000000 recv_bytes=24000000 "))
        << outcome.err;
  }
}

TEST_F(SharedFiles, EveryDaqiriConfigButRoceRunsPortably) {
  const TwoHosts hosts;
  int ran = 0;
  for (const std::string& path : configs()) {
    const std::string name = std::filesystem::path(path).filename();
    const auto has = [&](const char* text) { return name.find(text) != std::string::npos; };
    if (has("rdma")) continue;
    SCOPED_TRACE(name);
    const Scratch scratch;
    // No real NIC or host is named, and the fixed ports are in a namespace where one can be made.
    const auto command = gpuwire_with(
        {"run", edited(scratch, path, {{"10.250.0.", "127.0.0."}, {":01:00.", ":fe:1f."}}),
         "--portable", "--seconds", has("socket") && !has("netns") ? "20" : "0.3"});
    const Outcome outcome = Process(hosts.ready() ? hosts.on(0, command) : command).finish();
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    ++ran;
    const Json& json = outcome.json;
    if (has("raw_rx_") || has("tx_spark_xhost")) continue;  // It has one end only.
    if (has("socket")) {
      EXPECT_GT(json.number("/results/0/recv_packets"), 0);
      if (has("netns")) continue;  // It floods, and UDP may drop.
      EXPECT_EQ(json["/results/0/recv_bytes"], json["/results/1/sent_bytes"]);
      EXPECT_EQ(json["/results/1/recv_bytes"], json["/results/0/sent_bytes"]);
      continue;
    }
    double sent = 0;
    double received = 0;
    double accounted = 0;
    for (int i = 0; i < 4; ++i) {
      const std::string queue = "x/" + std::to_string(i) + "/packets";
      if (json["/t" + queue] != "absent") sent += json.number("/t" + queue);
      if (json["/r" + queue] == "absent") continue;
      received += json.number("/r" + queue);
      accounted += accounted_for(json, i);
    }
    EXPECT_GT(sent, 0);
    EXPECT_EQ(accounted, sent);
    EXPECT_EQ(received,
              has("dynamic") ? 0 : sent);  // That one has no flow until a program adds it.
    if (!has("reorder")) continue;
    EXPECT_EQ(json["/reorder/0/malformed"], "0");
    EXPECT_GT(json.number("/reorder/0/verified_batches"), 0);
  }
  EXPECT_EQ(ran, 29);
}

}  // namespace
}  // namespace gpuwire::test
