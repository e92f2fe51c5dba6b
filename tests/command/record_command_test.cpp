// `gpuwire run --record` and `--replay`, with tshark to read the files.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "support/captures.h"
#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"
#include "support/tshark.h"

namespace gpuwire::test {
namespace {

using testing::Each;

class RecordCommand : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_PROGRAM("tshark"); }

  std::vector<std::string> recording(const std::string& config, const std::string& flags) const {
    return gpuwire_with(words("run " + config + " --record " + file_ + " " + flags));
  }
  /// What a stream hears of a replay onto its own socket.
  Outcome replay(const std::string& capture, const std::string& flags) const {
    const std::string config =
        edited(scratch_, "examples/timed.yaml", {{":18993", ":" + std::to_string(free_port())}});
    return Process(recording(config, "--replay " + capture + " " + flags)).finish();
  }
  double seconds_recorded() const { return std::stod(tshark(file_, "frame.time_relative").back()); }

  Scratch scratch_;
  const std::string config_ = scratch_.write("c.yaml", kLoopbackYaml);
  const std::string file_ = scratch_.path("out.pcap");
};

TEST_F(RecordCommand, TsharkDecodesEachTunnelWithGoodChecksums) {
  const Outcome outcome = Process(recording("examples/tunnels.yaml", "--seconds 0.1")).finish();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out,
              testing::ContainsRegex("Record complete: format=pcap method=(direct|buffered) "));
  const auto lines = tshark(
      file_,
      "udp.dstport vlan.id vxlan.vni gre.proto gre.key ip.checksum.status udp.checksum.status");
  EXPECT_EQ(lines.size(), outcome.json.number("/tx/0/packets"));
  EXPECT_THAT(std::set(lines.begin(), lines.end()),
              testing::UnorderedElementsAre(
                  "4096\t100\t\t\t\t1\t1", "4789,4097\t\t42\t\t\t1,1\t1,1",
                  "4098\t\t\t0x0800\t\t1,1\t1", "4099\t\t\t0x6558\t0x00004d00\t1,1\t1"));
}

TEST_F(RecordCommand, ASocketsPacketsGetTheirAddressesAndGoodChecksums) {
  for (const std::string host : {"127.0.0.1", "::1"}) {
    if (host == "::1" && !std::filesystem::exists("/proc/net/if_inet6")) continue;
    const std::uint16_t port = free_port();
    Process run(recording(config_, "--seconds 60") + setting(as_udp_server(host, port)));
    run.wait_for("running for");
    const Peer peer(host);
    for (const std::uint32_t counter : {0, 1, 2}) peer.send(port, counted(counter, 9));
    run.signal(SIGINT);
    ASSERT_EQ(run.finish().status, 0);
    EXPECT_THAT(tshark(file_, "udp.srcport udp.dstport udp.length udp.checksum.status",
                       host == "::1" ? "ipv6.src == ::1"
                                     : "ip.src == 127.0.0.1 && ip.checksum.status == 1"),
                AllOf(testing::SizeIs(3),
                      Each(std::to_string(peer.port()) + "\t" + std::to_string(port) + "\t21\t1")));
  }
}

TEST_F(RecordCommand, RawFormatHoldsTheBatches) {
  const std::string capture = scratch_.write("in", capture_of(counted_frames({1, 0, 3})));
  const Outcome outcome =
      Process(recording(config_, "--record-format raw --pcap " + capture)).finish();
  EXPECT_EQ(outcome.json["/record/batches"], "1") << outcome.err;
  EXPECT_EQ(read_bytes(file_), expected_for({1, 0, 3}).batches[0].data);
}

TEST_F(RecordCommand, AFileCutOffBySigkillOpens) {
  Process run(recording("examples/tunnels.yaml", "--seconds 60"));
  ASSERT_TRUE(eventually([&] { return read_bytes(file_).size() > 200000; }));
  run.signal(SIGKILL);
  run.finish();
  EXPECT_THAT(tshark(file_, "udp.checksum.status"),
              AllOf(testing::SizeIs(testing::Gt(100)), Each(testing::AnyOf("1", "1,1"))));
}

TEST_F(RecordCommand, AFullDiskEndsTheRunWithWholePackets) {
  const std::string disk = scratch_.path("disk");
  std::filesystem::create_directory(disk);
  const std::string mount = "mount -t tmpfs -o size=1M none " + disk;
  if (Process({"unshare", "--mount", "sh", "-c", mount}).finish().status != 0)
    GTEST_SKIP() << "mounting a small disk needs CAP_SYS_ADMIN";
  const Outcome outcome =
      Process(std::vector<std::string>{
                  "unshare", "--mount", "sh", "-c",
                  mount + R"(; "$@"; s=$?; cp )" + disk + "/f " + file_ + "; exit $s", "sh"} +
              gpuwire_with(words("run examples/tunnels.yaml --seconds 60 --record " + disk + "/f")))
          .finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("No space left"));
  const Json& json = outcome.json;
  EXPECT_GT(json.number("/record/packets"), 900);
  EXPECT_EQ(tshark(file_, "frame.len").size(), json.number("/record/packets"));
  EXPECT_EQ(json.number("/record/packets") + json.number("/record/dropped/unwritten") +
                json.number("/record/dropped/slow_disk"),
            json.number("/tx/0/packets"));
}

TEST_F(RecordCommand, ASlowDiskLosesCountedCopiesAndNoPacket) {
  ASSERT_EQ(mkfifo(file_.c_str(), 0600), 0);
  const detail::FileDescriptor held(open(file_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const std::uint16_t port = free_port();
  Process run(recording(config_, "--seconds 60") + setting(as_udp_server("127.0.0.1", port)) +
              setting({"interfaces.rx.reorder_configs=[]", "memory_regions.packets.buf_size=65000",
                       "interfaces.rx.queues.timeout_us=100"}));
  run.wait_for("running for");
  const Peer peer;
  const Bytes payload(60000);
  for (int i = 0; i < 5000; ++i) {
    peer.send(port, payload);
    std::this_thread::sleep_for(100us);
  }
  Process reader({"sh", "-c", "wc -c < " + file_});
  run.signal(SIGINT);
  const Outcome outcome = run.finish();
  const Json& json = outcome.json;
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, HasSubstr("the disk fell behind"));
  EXPECT_EQ(accounted_for(json), 5000);
  EXPECT_EQ(json.number("/record/packets") + json.number("/record/dropped/slow_disk"),
            json.number("/rx/0/packets"));
  EXPECT_EQ(reader.finish().out, json["/record/bytes"] + "\n");
}

TEST_F(RecordCommand, ReplayIsNeverFasterThanItsCaptureOrItsRate) {
  const std::string capture = scratch_.path("first.pcap");
  ASSERT_EQ(replay(scratch_.write("in", capture_of(counted_frames(count_up(0, 50), 1204))),
                   "--replay-mbps 1")
                .status,
            0);
  const double span = seconds_recorded();
  EXPECT_GT(span, 0.25);  // 50 frames of 10,000 bits. The first may have left late.
  const std::vector<std::string> payloads = tshark(file_, "udp.payload");
  ASSERT_EQ(payloads.size(), 50);
  std::filesystem::rename(file_, capture);

  const Outcome again = replay(capture, "--replay-speed 0.5");
  EXPECT_EQ(again.json["/replay/queued"], "50") << again.err;
  EXPECT_GT(again.json.number("/tx/0/seconds"), 2 * span);
  EXPECT_GT(seconds_recorded(), 1.5 * span);
  EXPECT_EQ(tshark(file_, "udp.payload"), payloads);
}

TEST_F(RecordCommand, BadInputLeavesAnOldRecordingAlone) {
  scratch_.write("out.pcap", "precious");
  EXPECT_EQ(replay(config_, "--seconds 1").json["/error/layer"], "input");
  EXPECT_EQ(replay(file_, "--seconds 1").status, 2);
  EXPECT_EQ(Process(recording(config_, "--mode tx")).finish().status, 2);
  EXPECT_EQ(read_text(file_), "precious");
}

}  // namespace
}  // namespace gpuwire::test
