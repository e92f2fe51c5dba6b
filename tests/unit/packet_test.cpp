#include <random>

#include <random>
#include <set>

#include "packet/bit_field.h"
#include "packet/flow_table.h"
#include "packet/frame_builder.h"
#include "protocols/counter/layout.h"
#include "support/streams.h"
#include "support/testing.h"
#include "support/views.h"

namespace gpuwire::test {
namespace {

TEST(Bits, ReadsAndWritesEveryWidthAtEveryOffset) {
  std::mt19937_64 random(1);
  for (const ByteOrder order : {ByteOrder::big, ByteOrder::little}) {
    for (std::uint32_t width = 1; width <= 64; ++width) {
      for (std::uint32_t offset = 0; offset < 16; ++offset) {
        const detail::Bits bits{offset, width, order == ByteOrder::little};
        const std::uint64_t value = random() >> (64 - width);
        Bytes written = noise(11, value);
        Bytes expected = written;
        set_field(expected, 0, {offset, width, order}, value);
        bits.write(reinterpret_cast<std::byte*>(&written[offset / 8]), value);
        ASSERT_EQ(written, expected) << width << " bits at " << offset;
        ASSERT_EQ(bits.read(address_of(expected) + offset / 8), value)
            << width << " bits at " << offset;
      }
    }
  }
}

TEST(Frame, FindsThePayloadBehindTagsAndOptionsAndBeforePadding) {
  for (const bool ipv6 : {false, true}) {
    for (const int extras : {0, 1, 2}) {
      const Bytes bytes =
          frame({1, 2, 3}, {.vlan_tags = extras, .ipv6 = ipv6, .options = extras}) + Bytes(20, 9);
      const detail::PacketView view = view_of(bytes);
      EXPECT_TRUE(view.whole);
      EXPECT_EQ(view.key.dst_port, 2000);
      EXPECT_THAT(bytes_of({view.header + view.payload_offset, view.payload_size}),
                  ElementsAre(1, 2, 3));
    }
  }
}

TEST(Frame, SeesPortsInTheFirstFragmentOnly) {
  Bytes bytes = frame(noise(30, 1), {.first_fragment = true});
  EXPECT_TRUE(view_of(bytes).key.has_ports);
  EXPECT_FALSE(view_of(bytes).whole);
  bytes[21] = 1;
  EXPECT_FALSE(view_of(bytes).key.has_ports);
}

TEST(Frame, NeverPointsOutsideADamagedFrame) {
  std::mt19937_64 random(2);
  const detail::Layout layout = detail::make_layout(
      {.payload_byte_offset = 4, .method = {{0, 32}, 4}, .offset_base = OffsetBase::udp_payload},
      1);
  for (int trial = 0; trial < 50000; ++trial) {
    Bytes whole =
        frame(noise(20, 1), {.vlan_tags = trial % 3, .ipv6 = trial % 2 == 0, .options = trial % 5});
    for (int i = 0; i < 3; ++i) whole[random() % whole.size()] = random() & 255;
    const Bytes bytes(whole.begin(),
                      whole.end() - static_cast<int>(random() % 2 * (random() % whole.size())));
    const detail::PacketView view = view_of(bytes);
    ASSERT_LE(view.payload_offset + view.payload_size, bytes.size());
    const detail::Located arrival = layout.locate(view.packet);
    ASSERT_TRUE(arrival.samples == nullptr ||
                arrival.samples + arrival.bytes <= address_of(bytes) + bytes.size());
  }
}

TEST(Frame, BuildsHeadersWithAGoodChecksum) {
  std::array<std::byte, 42> built{};
  detail::write_headers(
      {.ip_src = 0xc0a80001, .ip_dst = 0xc0a800c7, .src_port = 5, .dst_port = 6, .size = 129},
      built.data());
  EXPECT_EQ(bytes_of(std::span(built).subspan(12)),
            (Bytes{8,    0, 0x45, 0,    0,    0x73, 0,    0, 0, 0, 0x40, 0x11, 0xf8, 0x61, 0xc0,
                   0xa8, 0, 1,    0xc0, 0xa8, 0,    0xc7, 0, 5, 0, 6,    0,    95,   0,    0}));
}

bool matches(const std::string& match, const Bytes& bytes) {
  const Config config =
      loopback_config({"interfaces.rx.flex_items={id: 3, offset: 4, udp_dst_port: 2000}",
                       "interfaces.rx.flows.match=" + match});
  return detail::FlowTable(config.interfaces[0].rx).match(view_of(bytes)) == 0;
}

TEST(Flows, MatchPortsAndRangesInclusively) {
  for (const std::uint16_t port : {999, 1000, 1010, 1011}) {
    EXPECT_EQ(matches("{udp_src: 1000-1010}", frame({}, {.src_port = port})),
              port == 1000 || port == 1010);
  }
  EXPECT_TRUE(matches("{udp_dst: 2000}", frame({}, {.vlan_tags = 1, .ipv6 = true})));
  EXPECT_FALSE(matches("{udp_dst: 0-65535}", Bytes(60)));
  EXPECT_TRUE(matches("{}", Bytes(60)));
}

TEST(Flows, NeedEveryPartToMatch) {
  const std::string match = "{ipv4_src: 10.0.0.1, ipv4_dst: 10.0.0.2, ipv4_len: 30}";
  EXPECT_TRUE(matches(match, frame({1, 2})));
  EXPECT_FALSE(matches(match, frame({1, 2, 3})));
  EXPECT_FALSE(matches(match, frame({1, 2}, {.src_ip = 1})));
  EXPECT_FALSE(matches(match, frame({1, 2}, {.dst_ip = 1})));
  EXPECT_FALSE(matches("{ipv4_src: 0.0.0.0}", frame({}, {.ipv6 = true})));
}

TEST(UdpHeader, IsThatOfAWellFormedFrame) {
  const UdpHeader header(
      {"02:00:00:00:00:01", "02:00:00:00:00:02", "192.168.0.1", "192.168.0.199", 7, 9});
  Bytes bytes(42);
  header.write(reinterpret_cast<std::byte*>(bytes.data()), 87);
  EXPECT_EQ(bytes, (Bytes{2,    0, 0,   0,    0, 2,   2, 0, 0,    0,    0,    1,    8,   0,
                          0x45, 0, 0,   0x73, 0, 0,   0, 0, 0x40, 0x11, 0xf8, 0x61, 192, 168,
                          0,    1, 192, 168,  0, 199, 0, 7, 0,    9,    0,    95,   0,   0}));
  EXPECT_THAT(error_of([] { UdpHeader({.ipv4_dst = "10.0.0"}); }),
              HasSubstr("'10.0.0' is no address"));
}

TEST(Flows, TheFirstOfManyThatMatchesWins) {
  std::mt19937 random(1);
  const auto pick = [&] { return static_cast<std::uint8_t>(random() % 6); };
  RxConfig rx{.flex_items = {{.id = 0}, {.id = 1, .offset = 4}}};
  for (std::uint32_t id = 0; id < 200; ++id) {
    FlowMatch& match = rx.flows.emplace_back(FlowConfig{.id = id}).match;
    if (const std::uint16_t port = pick(); pick() != 0)
      match.udp_dst = {port, static_cast<std::uint16_t>(port + pick() / 5)};
    if (pick() != 0) match.udp_src = PortRange{pick()};
    if (pick() != 0) match.ipv4_src = "0.0.0." + std::to_string(pick());
    if (pick() != 0) match.flex_items = {{pick() % 2, pick(), pick() == 0 ? 3U : 0xffU}};
  }
  const detail::FlowTable table(rx);
  std::set<std::size_t> winners;
  for (int i = 0; i < 3000; ++i) {
    Bytes payload{0, 0, 0, pick(), 0, 0, 0, pick()};
    payload.resize(pick() == 0 ? 6 : 8);
    const Bytes bytes = frame(payload, {.src_port = pick(), .dst_port = pick(), .src_ip = pick()});
    const detail::PacketView view = view_of(bytes);
    const auto& rules = table.rules();
    const std::size_t first =
        std::find_if(rules.begin(), rules.end(), [&](auto& rule) { return rule.takes(view); }) -
        rules.begin();
    ASSERT_EQ(table.match(view), first);
    winners.insert(first);
  }
  EXPECT_GT(winners.size(), 50);
}

TEST(Flows, MatchMacAddresses) {
  Bytes packet = frame({1, 2}, {.vlan_tags = 1});
  const Bytes addresses{2, 0, 0, 0, 0, 0xab, 2, 0, 0, 0, 0, 1};
  std::copy(addresses.begin(), addresses.end(), packet.begin());
  EXPECT_TRUE(matches("{ethernet: {dst: '02:00:00:00:00:AB'}}", packet));
  EXPECT_TRUE(matches("{ethernet: {src: '02:00:00:00:00:01'}, udp_dst: 2000}", packet));
  EXPECT_FALSE(matches("{ethernet: {src: '02:00:00:00:00:ab'}}", packet));
  EXPECT_FALSE(matches("{ethernet: {dst: '02:00:00:00:00:ab'}, udp_dst: 2001}", packet));
  EXPECT_FALSE(matches("{ethernet: {dst: '00:00:00:00:00:00'}}", Bytes(4)));
}

TEST(Flows, MatchAFlexItemUnderItsMaskOnItsPort) {
  const std::string match = "{flex_item_id: 3, val: 0x12000000, mask: 0xff000000}";
  const Bytes payload = Bytes(4) + big_endian(0x12345678, 4);
  EXPECT_TRUE(matches(match, frame(payload, {.options = 2})));
  EXPECT_FALSE(matches(match, frame(payload, {.dst_port = 2001})));
  EXPECT_FALSE(matches(match, frame(Bytes(4) + big_endian(0x13345678, 4))));
  EXPECT_FALSE(matches(match, frame(Bytes(4) + Bytes{0x12, 0}) + Bytes(8)));
}

}  // namespace
}  // namespace gpuwire::test
