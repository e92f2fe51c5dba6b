// Flows as a NIC's rules.

#include "engines/common/patterns.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::Filter;
using detail::FilterCapabilities;
using detail::FlowTable;

FlowTable table_of(const FlowMatch& match, const std::vector<int>& queues = {0}) {
  return {{{.id = 1, .match = match, .actions = {{.ids = queues}}}}, {}};
}

Filter filter_of(const FlowTable& flows, const FilterCapabilities& capabilities = {}) {
  return make_filter(flows, {.source_of = {{0, 0}, {1, 1}}}, capabilities);
}

TEST(Patterns, CoverEachPortOfARangeOnceAndNoOther) {
  for (const PortRange range :
       {PortRange{0, 65535}, PortRange{0}, PortRange{65535}, PortRange{1, 65534},
        PortRange{1000, 1010}, PortRange{4096, 8191}}) {
    const Filter filter = filter_of(table_of({.udp_dst = range, .ipv4_dst = "10.0.0.1"}));
    EXPECT_LE(filter.size(), 30);
    for (std::uint32_t port = 0; port <= 65535; ++port) {
      const auto takes = [&](const auto& entry) {
        return (port & entry.first.dst_ports.mask) == entry.first.dst_ports.value;
      };
      ASSERT_EQ(std::count_if(filter.begin(), filter.end(), takes),
                port >= range.first && port <= range.last ? 1 : 0)
          << port;
    }
  }
}

TEST(Patterns, TwoAwkwardRangesDoNotMultiply) {
  const PortRange awkward{1, 65534};
  EXPECT_EQ(filter_of(table_of({.udp_src = awkward, .udp_dst = awkward})).size(), 2 * 30);
}

TEST(Patterns, AreExactOnlyForWhatTheFilterCanTest) {
  EXPECT_TRUE(is_exact(table_of({.udp_dst = PortRange{7}}), {}));
  EXPECT_FALSE(is_exact(table_of({.ipv4_len = 100}), {}));
  EXPECT_TRUE(is_exact(table_of({.ipv4_len = 100}), {.details = true}));
  const FlowTable spread = table_of({}, {0, 1});
  EXPECT_FALSE(is_exact(spread, {}));
  EXPECT_THAT(filter_of(spread), ElementsAre(testing::Pair(detail::FlowPattern{}, ElementsAre(0))));
  EXPECT_THAT(filter_of(spread, {.rss = true}),
              Contains(testing::Pair(testing::_, ElementsAre(0, 1))));
}

}  // namespace
}  // namespace gpuwire::test
