// Configs and captures as other programs save them, which must give what the clean ones give.

#include <algorithm>
#include <fstream>
#include <random>

#include "support/captures.h"
#include "support/command.h"
#include "support/network.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

constexpr std::size_t kSamples = 1800;

class OrdinaryFiles : public testing::Test {
 protected:
  OrdinaryFiles() {
    scratch_.write("c.yaml", kLoopbackYaml);
    scratch_.write("c.pcap", capture_of(counted_frames(count_up(0, 40), kSamples)));
    for (const std::uint32_t i : count_up(0, 40)) {
      const Bytes payload = counted(i, kSamples);
      samples_.insert(samples_.end(), payload.begin() + 4, payload.end());
    }
  }

  /// Runs a line in the scratch folder. `run` is the command, with its output going to `out`.
  Outcome shell(const std::string& line) const {
    return Process({"sh", "-ec",
                    "cd " + scratch_.path("") + "; rm -f out out.*; run() { " + program("gpuwire") +
                        " run --output out \"$@\"; }; " + line})
        .finish();
  }
  void expect_samples(const std::string& line) const {
    const Outcome outcome = shell(line);
    EXPECT_EQ(outcome.status, 0) << line << "\n" << outcome.err;
    EXPECT_THAT(outcome.err, Not(HasSubstr("warning"))) << line;
    EXPECT_TRUE(read_bytes(scratch_.path("out")) == samples_) << line;
  }

  Scratch scratch_;
  Bytes samples_;
};

TEST_F(OrdinaryFiles, ConfigsInAnyEncodingCaseOrQuoting) {
  for (const std::string filter :
       {R"(sed 's/$/ \r/')", R"(sed '1s/^/\xef\xbb\xbf/')", "iconv -t UTF-16LE",
        R"(sed 's/$/\r/; s/samples/échantillons/' | iconv -f UTF-8 -t UTF-16)",
        R"(sed '1s/^/\xef\xbb\xbf/' | iconv -f UTF-8 -t UTF-16BE)", R"(sed 's/samples/\xe9t\xe9/')",
        "sed 's/[a-z_]*:/\\U&/g; s/host/Host/; s/true/TRUE/'",
        R"(sed -E 's/: ([0-9]+)/: "\1"/g')"}) {
    expect_samples("cat c.yaml | " + filter + " >'ré glage.yaml'; cp c.pcap é.pcap; " +
                   "run 'ré glage.yaml' --pcap é.pcap --set Interfaces.RX.Queues.Batch_Size=8");
  }
}

TEST_F(OrdinaryFiles, AmbiguousConfigsAreExplainedInUtf16Too) {
  const auto said_of = [&](const std::string& edit) {
    return shell("sed '" + edit + "' c.yaml | iconv -t UTF-16 >d.yaml; run d.yaml").err;
  };
  EXPECT_THAT(said_of(R"(3s/^ */\t/)"), HasSubstr("d.yaml:3: indented with a tab"));
  EXPECT_THAT(said_of(R"(3s/$/\n    Version: 1/)"), HasSubstr("repeats the key on line 3"));
  EXPECT_THAT(shell("iconv -t UTF-16 c.yaml | head -c 99 >d.yaml; run d.yaml").err,
              HasSubstr("cannot be read as UTF-16"));
}

TEST_F(OrdinaryFiles, CapturesGzippedOrPiped) {
  expect_samples("gzip -k c.pcap; run c.yaml --pcap c.pcap.gz");
  expect_samples("cat c.pcap | run c.yaml --pcap -");
  expect_samples("{ head -c 1 c.pcap.gz; sleep 0.1; tail -c +2 c.pcap.gz; } | run c.yaml --pcap -");
  expect_samples(
      "{ head -c 999 c.pcap | gzip; tail -c +1000 c.pcap | gzip; } | run c.yaml --pcap -");
}

TEST_F(OrdinaryFiles, ADamagedGzipIsNamedAndKeepsWhatCameBefore) {
  EXPECT_THAT(shell("gzip <c.pcap | head -c 30000 | run c.yaml --pcap -").err,
              HasSubstr("is truncated"));
  EXPECT_GT(read_bytes(scratch_.path("out")).size(), 10 * kSamples);
  EXPECT_THAT(shell("gzip <c.pcap | head -c -3 | run c.yaml --pcap -").err,
              HasSubstr("is truncated"));
  const Outcome wrong_sum =
      shell("{ gzip <c.pcap | head -c -8; echo 1234567; } | run c.yaml --pcap -");
  EXPECT_THAT(wrong_sum.err, HasSubstr("the gzip of standard input is damaged"));
  EXPECT_EQ(wrong_sum.status, 1);
}

TEST_F(OrdinaryFiles, CapturesOfWiresharksTools) {
  SKIP_WITHOUT_PROGRAM("mergecap");
  for (const std::string format : {"pcap", "nsecpcap", "modpcap", "pcapng"})
    expect_samples("editcap -F " + format + " c.pcap - | gzip | run c.yaml --pcap -");
  expect_samples("editcap -a 3:note --capture-comment mine c.pcap d; run c.yaml --pcap d");
  // Its halves differ in link type, snapshot length and the clock's resolution.
  shell(
      "editcap -r c.pcap a 1-20; editcap -F nsecpcap -s 9000 -C 14 -L -T rawip -r c.pcap b 21-40");
  expect_samples("mergecap -w d a b; run c.yaml --pcap d");
  expect_samples("editcap b e; cat a e | run c.yaml --pcap -");
  const auto seconds_in = [&](const std::string& name) {
    return run_gpuwire({"inspect", scratch_.path(name)}).json["/results/0/seconds"];
  };
  EXPECT_EQ(seconds_in("d"), seconds_in("c.pcap"));
}

TEST_F(OrdinaryFiles, LiveCapturesOfTheKernelsFragments) {
  for (const char* name : {"tcpdump", "dumpcap", "socat"}) SKIP_WITHOUT_PROGRAM(name);
  const TwoHosts hosts;
  if (!hosts.ready()) GTEST_SKIP() << TwoHosts::kNeeds;
  Bytes payloads;
  for (const std::uint32_t i : count_up(0, 40))
    payloads = std::move(payloads) + counted(i, kSamples);
  const std::string send = "socat -u -b 1804 OPEN:" + scratch_.write("payloads", payloads) +
                           " UDP-SENDTO:" + TwoHosts::address(1) + ":2000";
  for (const std::string tool : {"tcpdump -Z root -i veth1", "tcpdump -Z root -i any --nano",
                                 "dumpcap -i veth1 -f", "dumpcap -P -i any -f"}) {
    // Each datagram is two fragments.
    Process capture(hosts.on(
        1, {"sh", "-c",
            "exec timeout 60 " + tool + " udp -c 80 -w - >" + scratch_.path("live.pcap")}));
    capture.wait_for(tool[0] == 't' ? "listening on" : "File: ");
    ASSERT_EQ(hosts.shell(0, send).status, 0);
    ASSERT_EQ(capture.finish().status, 0) << tool;
    expect_samples("run c.yaml --pcap live.pcap # of " + tool);
  }
}

TEST_F(OrdinaryFiles, FragmentsInAnyOrderAreJoined) {
  std::mt19937 random(1);
  for (const Headers& headers : {Headers{}, Headers{.vlan_tags = 1, .options = 2},
                                 Headers{.ipv6 = true}, Headers{.ipv6 = true, .options = 2}}) {
    std::vector<Bytes> frames;
    for (std::uint32_t i = 0; i < 40; ++i) {
      frames = std::move(frames) + fragments_of(counted(i, kSamples), 600, headers, i);
      if (i % 4 == 3) std::shuffle(frames.end() - 16, frames.end(), random);
    }
    scratch_.write("f.pcap", capture_of(frames));
    expect_samples(
        "sed 's/offset: 336/offset: 0/; s/offset: 46/offset: 4\\n          offset_base: "
        "udp_payload/' "
        "c.yaml >d.yaml; run d.yaml --pcap f.pcap");
  }
}

TEST_F(OrdinaryFiles, FragmentsOfTwoDatagramsAreNeverMixed) {
  const auto pieces = [](std::uint32_t count) {
    return fragments_of(counted(count, kSamples), 1000);
  };
  // All have one id. The first lacks its end, the second has its start twice, and the third's end
  // comes long after.
  const std::vector<Bytes> other(9000, frame({}, {.dst_port = 9}));
  std::ofstream file(scratch_.path("f.pcap"));
  bool is_first = true;
  for (const Bytes& each : std::vector<Bytes>{pieces(0)[0], pieces(1)[0]} + pieces(1) +
                               std::vector<Bytes>{pieces(2)[0]} + other +
                               std::vector<Bytes>{pieces(3)[1]}) {
    const Bytes bytes = capture_of({each});
    file << std::string(bytes.begin() + (std::exchange(is_first, false) ? 0 : 24), bytes.end());
  }
  file.close();
  const Outcome outcome = shell("run c.yaml --pcap f.pcap");
  EXPECT_THAT(outcome.out, HasSubstr("received=4 placed=1 duplicate=0 late=0 malformed=3"));
  EXPECT_THAT(outcome.err, HasSubstr("4 IP fragments that make no whole datagram"));
  const Bytes out = read_bytes(scratch_.path("out"));
  ASSERT_EQ(out.size(), 4 * kSamples);
  EXPECT_TRUE(std::equal(&out[kSamples], &out[2 * kSamples], &samples_[kSamples]));
}

}  // namespace
}  // namespace gpuwire::test
