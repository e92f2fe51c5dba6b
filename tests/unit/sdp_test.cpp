#include "gpuwire/gpuwire.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

const std::string kVideoSdp =
    "v=0\r\no=- 1 1 IN IP4 192.0.2.1\r\ns=camera\r\nt=0 0\r\na=group:DUP red blue\r\n"
    "m=video 50000 RTP/AVP 112\r\nc=IN IP4 239.1.1.1/32\r\n"
    "a=source-filter: incl IN IP4 239.1.1.1 192.0.2.1\r\na=rtpmap:112 raw/90000\r\n"
    "a=fmtp:112 sampling=YCbCr-4:2:2; width=1280; height=720; exactframerate=60000/1001; "
    "depth=10;\r\n"
    "a=mid:red\r\n"
    "m=video 50020 RTP/AVP 112\r\nc=IN IP4 239.2.1.1/32\r\na=rtpmap:112 "
    "raw/90000\r\na=mid:blue\r\n";

std::string sdp_with(const std::string& from, const std::string& to) {
  return std::string(kVideoSdp).replace(kVideoSdp.find(from), from.size(), to);
}

TEST(Sdp, GivesVideoWithItsSourceAndBothLegs) {
  const Config config = parse_config(kVideoSdp);
  EXPECT_EQ(config.interfaces.at(0).socket_config->local_addr, "udp://239.1.1.1:50000");
  EXPECT_EQ(config.interfaces.at(0).socket_config->remote_addr, "udp://192.0.2.1");
  EXPECT_EQ(config.interfaces.at(1).socket_config->local_addr, "udp://239.2.1.1:50020");
  const ReorderConfig& stage = config.interfaces.at(0).rx.reorder_configs.at(0);
  EXPECT_THAT(stage.other_interfaces, ElementsAre(config.interfaces.at(1).name));
  EXPECT_EQ(stage.method.rfc4175->line_bytes, 3200);
  EXPECT_EQ(stage.method.rfc4175->frame_rate->denominator, 1001);
  EXPECT_EQ(stage.data_types->input_type, SampleType::uint10);
}

TEST(Sdp, GivesPairsOfLinesForSubsampledRows) {
  const Config config = parse_config(sdp_with("4:2:2", "4:2:0"));
  EXPECT_TRUE(config.interfaces.at(0).rx.reorder_configs.at(0).method.rfc4175->line_pairs);
  EXPECT_EQ(config.interfaces.at(0).rx.reorder_configs.at(0).method.rfc4175->line_bytes, 4800);
}

TEST(Sdp, GivesAudioFromAFileWithAByteOrderMarkAndTheSessionsAddress) {
  const Config config = parse_config(
      "\xef\xbb\xbfv=0\nc=IN IP6 ff3e::1\nm=audio 5004 RTP/AVP 97\na=rtpmap:97 L24/48000/2\n");
  EXPECT_EQ(config.interfaces.size(), 1);
  EXPECT_EQ(config.interfaces.at(0).socket_config->local_addr, "udp://[ff3e::1]:5004");
  EXPECT_EQ(config.interfaces.at(0).rx.reorder_configs.at(0).data_types->input_type,
            SampleType::int24);
}

TEST(Sdp, NamesWhatIsWrong) {
  for (const auto& [from, to, problem] : std::vector<std::array<std::string, 3>>{
           {"width=1280; ", "", "no width"},
           {"50000", "0", "no port"},
           {"RTP/AVP", "RTP/SAVP", "no plain RTP"},
           {"c=IN IP4 239.1.1.1/32", "", "no address"},
           {"c=IN IP4 239.1.1.1", "c=IN IP4 a\"}", "for an address"},
           {"incl", "excl", "source filter"},
           {"4:2:2", "4:4:0", "sampling 'YCbCr-4:4:0'"}})
    EXPECT_THAT(error_of([&, from = from, to = to] { parse_config(sdp_with(from, to)); }),
                HasSubstr(problem));
  EXPECT_THAT(error_of([] { parse_config("v=0\n"); }), HasSubstr("no stream"));
}

}  // namespace
}  // namespace gpuwire::test
