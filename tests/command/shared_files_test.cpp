#include "support/shared_files.h"

namespace gpuwire::test {
namespace {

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
