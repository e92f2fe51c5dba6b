// A slip on the command line must not cost the user a file.

#include "support/captures.h"
#include "support/command.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Overwrite : public testing::Test {
 protected:
  /// Runs a shell line in the scratch folder, with `gpuwire` on the PATH.
  Outcome shell(const std::string& line) const {
    return Process({"sh", "-c",
                    "cd " + scratch_.path("") + " && PATH=" + program("") + ":$PATH && " + line})
        .finish();
  }

  std::map<std::string, Bytes> files() const {
    std::map<std::string, Bytes> all;
    for (const std::string& name : scratch_.names()) all[name] = read_bytes(scratch_.path(name));
    return all;
  }

  void SetUp() override {
    scratch_.write("c.yaml", kLoopbackYaml);
    scratch_.write("radio.conf", kLoopbackYaml);
    for (const char* name : {"a.pcap", "b.pcap", "capture"})
      scratch_.write(name, capture_of(counted_frames(count_up(0, 40))));
    ASSERT_EQ(shell("gpuwire check c.yaml --json old.json && cp old.json new.json").status, 0);
  }

  Scratch scratch_;
};

TEST_F(Overwrite, ARefusedCommandChangesNoFile) {
  const auto before = files();
  for (const char* line : {
           "gpuwire inspect --json a.pcap",
           "gpuwire inspect --json=capture",
           "gpuwire inspect --json *.pcap",
           "gpuwire check --json c.yaml",
           "gpuwire check --json radio.conf",
           "gpuwire check --json c.yaml radio.conf",
           "gpuwire run --json radio.conf --pcap a.pcap",
           "gpuwire run --json radio.conf a.pcap",
           "gpuwire compare --json old.json new.json",
           "gpuwire report --json old.json",
           "gpuwire run c.yaml --pcap - --record a.pcap < a.pcap",
           "gpuwire run c.yaml --pcap - --output a.pcap < a.pcap",
           "gpuwire run c.yaml --replay - --record a.pcap < a.pcap",
           "gpuwire inspect - --emit-config a.pcap < a.pcap",
           "gpuwire check /dev/stdin --json radio.conf < radio.conf",
           "gpuwire run c.yaml --pcap a.pcap --output /dev/stdout >> a.pcap",
           "gpuwire run c.yaml --pcap absent.pcap --record b.pcap",
           "(sleep 0.7; echo no capture at all) | gpuwire run c.yaml --pcap - --record b.pcap",
       }) {
    const Outcome outcome = shell(line);
    EXPECT_NE(outcome.status, 0) << line;
    EXPECT_THAT(outcome.err, HasSubstr("error[")) << line;
    ASSERT_TRUE(files() == before) << line;
  }
}

TEST_F(Overwrite, AFailedRunReplacesAnEarlierResult) {
  EXPECT_EQ(shell("gpuwire check c.yaml --set version=7 --json old.json").status, 2);
  EXPECT_EQ(Json(read_text(scratch_.path("old.json")))["/ok"], "false");
}

TEST_F(Overwrite, ARecordingReplacesAnOldOneOnceItHasPackets) {
  const auto names = scratch_.names();
  ASSERT_EQ(shell("gpuwire run c.yaml --pcap a.pcap --record new.pcap && "
                  "gpuwire run c.yaml --pcap a.pcap --record old.json && "
                  "cmp new.pcap old.json && rm new.pcap")
                .status,
            0);
  EXPECT_THAT(scratch_.names(), testing::UnorderedElementsAreArray(names));
}

}  // namespace
}  // namespace gpuwire::test
