// What result files keep of samples and of a run's course.

#include "measure/spread.h"

#include <numeric>
#include <random>

#include "report/result_file.h"
#include "run/timeline.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::numbers_in;

std::vector<double> normal_samples(std::size_t count) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal(100, 10);
  std::vector<double> samples(count);
  for (double& sample : samples) sample = normal(random);
  return samples;
}

TEST(Spread, TheCurveRunsFromTheFastestSampleToTheSlowest) {
  std::vector<double> samples(1000);
  std::iota(samples.rbegin(), samples.rend(), 1);
  const detail::Record record = detail::describe_latency(samples);
  const auto percents = numbers_in(record, "latency_curve/percent");
  const auto times = numbers_in(record, "latency_curve/us");
  ASSERT_EQ(times.size(), 26);
  EXPECT_EQ(times.front(), 1);
  EXPECT_DOUBLE_EQ(percents[16], 99);
  EXPECT_EQ(times[16], 990);
  EXPECT_EQ(times.back(), 1000);
  EXPECT_THAT(numbers_in(detail::describe_latency({}), "latency_curve/us"), IsEmpty());
}

TEST(Spread, NoiseIsTheStandardError) {
  const std::vector<double> samples = normal_samples(10000);
  EXPECT_NEAR(*detail::noise_of_mean(samples), 0.1, 0.04);
  EXPECT_NEAR(*detail::noise_of_percentile(samples, 50), 0.125, 0.05);
  EXPECT_FALSE(detail::noise_of_mean(normal_samples(2)));
}

TEST(Spread, DriftCountsAsNoise) {
  std::vector<double> samples = normal_samples(10000);
  for (std::size_t i = 5000; i < samples.size(); ++i) samples[i] += 20;
  EXPECT_GT(*detail::noise_of_mean(samples), 3);
  EXPECT_GT(*detail::noise_of_percentile(samples, 50), 3);
}

TEST(Timeline, ALongRunIsCoveredEvenlyInBoundedMemory) {
  detail::Timeline timeline;
  for (std::uint64_t tick = 0; tick < 500000; ++tick) {
    const double now = static_cast<double>(tick) / 50;
    if (timeline.is_due(now)) timeline.add(now, {.rx_bytes = tick});
  }
  detail::Record record;
  timeline.describe(record);
  const auto seconds = numbers_in(record, "timeline/seconds");
  ASSERT_THAT(seconds.size(), AllOf(testing::Ge(500), testing::Le(1000)));
  for (std::size_t i = 1; i < seconds.size(); ++i) EXPECT_LT(seconds[i] - seconds[i - 1], 16);
  EXPECT_NEAR(numbers_in(record, "timeline/rx_bytes").back(), seconds.back() * 50, 0.01);
}

}  // namespace
}  // namespace gpuwire::test
