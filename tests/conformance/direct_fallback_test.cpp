#include "support/sockets.h"
#include "support/streams.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

TEST(DirectPlacement, SoftwareStandsInWhereItCannotWorkAndSaysWhy) {
  const std::string key = "interfaces.rx.reorder_configs.";
  const std::vector<std::string> udp = as_udp_server("127.0.0.1", free_port());
  for (const auto& [changes, reason] :
       std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{}, "the loopback engine cannot scatter"},
           {udp, "the udp engine cannot scatter"},
           {udp + std::vector{key + "data_types={input_type: int8, output_type: fp32}"},
            "data_types"},
           {udp + std::vector{key + "trailer_bytes=4"}, "trailer_bytes"},
           {udp + std::vector{key + "payload_byte_offset=44"},
            "after the UDP header and the counter"}}) {
    const Stream stream(loopback_config(changes + std::vector{key + "reorder_engine=hw"}));
    EXPECT_THAT(stream.substitutions(),
                ElementsAre(AllOf(HasSubstr("sw for hw"), HasSubstr(reason))));
  }
}

}  // namespace
}  // namespace gpuwire::test
