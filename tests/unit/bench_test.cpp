// The parts that the commands measure and check with.

#include <numeric>

#include "bench/ingest/rate_search.h"
#include "measure/samples.h"
#include "measure/table.h"
#include "support/streams.h"
#include "support/testing.h"
#include "traffic/generator.h"
#include "traffic/verifier.h"

namespace gpuwire::test {
namespace {

std::vector<std::uint64_t> order_of(detail::Schedule& schedule, int groups) {
  std::vector<std::uint64_t> order;
  for (int i = 0; i < groups; ++i) {
    const auto group = schedule.next_group();
    order.insert(order.end(), group.begin(), group.end());
  }
  return order;
}

TEST(Impairment, IsReproducibleAndCountsWhatItDoes) {
  detail::Schedule first({0.1, 0.05, 10, 7});
  detail::Schedule again({0.1, 0.05, 10, 7});
  detail::Schedule other({0.1, 0.05, 10, 8});
  const std::vector<std::uint64_t> order = order_of(first, 1000);
  EXPECT_EQ(order, order_of(again, 1000));
  EXPECT_NE(order, order_of(other, 1000));
  EXPECT_FALSE(std::is_sorted(order.begin(), order.end()));
  EXPECT_EQ(std::set(order.begin(), order.end()).size(), 10000 - first.left_out());
  EXPECT_EQ(order.size(), 10000 - first.left_out() + first.doubled());
  EXPECT_NEAR(first.left_out(), 1000, 100);
  EXPECT_NEAR(first.doubled(), 450, 70);
}

detail::BenchTx section() {
  detail::BenchTx tx;
  tx.interface_name = "port";
  tx.payload_size = 100;
  tx.udp_dst_port = {2000};
  return tx;
}

Bytes packet_of(const detail::Traffic& traffic, std::uint64_t number) {
  std::vector<std::byte> packet(traffic.packet_size());
  traffic.write(number, packet.data());
  return bytes_of(packet);
}

TEST(Traffic, WritesItsCounterAndCyclesItsPorts) {
  detail::BenchTx tx = section();
  tx.header_size = 64;
  tx.udp_src_port = {10, 12};
  tx.sequence_number_offset = 2;
  tx.sequence_number_start = 98;
  tx.sequence_number_modulus = 100;
  const detail::Traffic traffic(tx, loopback_config());
  const Bytes packet = packet_of(traffic, 4);
  ASSERT_EQ(packet.size(), 164);
  EXPECT_EQ(Bytes(&packet[66], &packet[70]), big_endian(2, 4));
  EXPECT_EQ(Bytes(&packet[34], &packet[40]),
            big_endian(11, 2) + big_endian(2000, 2) + big_endian(130, 2));
  EXPECT_FALSE(traffic.is_predictable());  // The stage reads its counter elsewhere.
}

TEST(Verifier, CatchesOneWrongByteOrMaskInAnyBatch) {
  const Config config = loopback_config();
  const detail::Traffic traffic(section(), config);
  ASSERT_TRUE(traffic.is_predictable());
  ManualReorder stage(config.interfaces[0].rx.reorder_configs[0], config.memory_regions[2],
                      MemoryKind::host);
  for (const std::uint64_t number : {0, 1, 3}) {
    const Bytes bytes = packet_of(traffic, number);
    const Packet packet{address_of(bytes), traffic.packet_size()};
    stage.push({&packet, 1});
  }
  stage.finish();
  const Batch batch = stage.next(0s).value();
  detail::Verifier verifier(traffic, UINT64_MAX, 1);
  const auto verdict = [&] { return error_of([&] { verifier.offer(batch); }); };
  // Enough turns to go from the plain check to the fast one.
  for (int turn = 0; turn < 1000; ++turn) {
    ASSERT_EQ(verdict(), "no error");
    for (const std::size_t slot : {2, 3}) {
      batch.data()[slot * 96 + 95] ^= std::byte{1};
      ASSERT_THAT(verdict(), AllOf(HasSubstr("measurement: "),
                                   HasSubstr("byte 95 of slot " + std::to_string(slot))));
      batch.data()[slot * 96 + 95] ^= std::byte{1};
    }
  }
  const_cast<std::uint8_t*>(batch.present())[0] = 0;
  EXPECT_THAT(verdict(), HasSubstr("its mask marks 2"));
}

TEST(RateSearch, ReportsOnlyARateThatHeldForTheLongAttempt) {
  const auto search = [](double sender, double short_limit, double long_limit) {
    return detail::search_rate(
        [=](double asked, bool is_long) {
          const double rate = asked == 0 ? sender : std::min(asked, sender);
          return detail::Attempt{rate, rate <= (is_long ? long_limit : short_limit)};
        },
        6);
  };
  EXPECT_EQ(search(40, 50, 50).rate, 40);
  EXPECT_TRUE(search(40, 50, 50).unpaced);
  EXPECT_THAT(search(100, 60, 60).rate.value(), AllOf(testing::Le(60), testing::Gt(58)));
  EXPECT_THAT(search(100, 60, 50).rate.value(), AllOf(testing::Le(50), testing::Gt(40)));
  EXPECT_FALSE(search(100, 200, 80).unpaced);
  EXPECT_EQ(search(100, 60, 0).rate, std::nullopt);
}

TEST(Samples, GivePercentilesByNearestRankOnlyWhenThereAreEnough) {
  std::vector<double> samples(1000);
  std::iota(samples.rbegin(), samples.rend(), 1);
  EXPECT_EQ(detail::percentile(samples, 50), 500);
  EXPECT_EQ(detail::percentile(samples, 99.9), 999);
  samples.pop_back();
  EXPECT_EQ(detail::percentile(samples, 99.9), std::nullopt);
  EXPECT_EQ(detail::percentile({}, 50), std::nullopt);
}

TEST(Csv, KeepsTextAsTextAndNumbersAsNumbers) {
  EXPECT_EQ(detail::csv_cell(std::string("=1+1")), "'=1+1");
  EXPECT_EQ(detail::csv_cell(std::string("a,\"b\"")), "\"a,\"\"b\"\"\"");
  EXPECT_EQ(detail::csv_cell(-0.5), "-0.5");
  EXPECT_EQ(detail::csv_cell(nullptr), "");
}

}  // namespace
}  // namespace gpuwire::test
