#include <numeric>
#include <thread>

#include "base/index_queue.h"
#include "base/text.h"
#include "memory/buffer.h"
#include "stream/tx/pacer.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using detail::deadline_after;

TEST(Text, ParsesSizes) {
  for (const char* text : {"4096", "4K", "4k", "4KiB", "0x1000", " 4096 "}) {
    EXPECT_EQ(detail::parse_size(text), 4096U) << text;
  }
  EXPECT_EQ(detail::parse_size("010"), 10U);
  for (const char* text :
       {"", "K", "-1", "4.5", "4X", "4 4", "18446744073709551616", "16777216T"}) {
    EXPECT_EQ(detail::parse_size(text), std::nullopt) << text;
  }
}

TEST(IndexQueue, NeverGivesOneIndexToTwoThreads) {
  constexpr int kThreads = 4;
  constexpr int kTurns = 20000;
  std::array<int, 3> uses{};
  detail::IndexQueue queue(uses.size());
  for (std::uint32_t index = 0; index < uses.size(); ++index) queue.push(index);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < kTurns; ++turn) {
        const std::uint32_t index = queue.pop(deadline_after(kMaxWait)).value();
        ++uses.at(index);
        queue.push(index);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(std::accumulate(uses.begin(), uses.end(), 0), kThreads * kTurns);
}

TEST(IndexQueue, GivesWhatItHoldsAfterClosingAndThenDoesNotWait) {
  detail::IndexQueue queue(2);
  EXPECT_EQ(queue.pop(deadline_after(1ms)), std::nullopt);
  queue.push(1);
  queue.close();
  EXPECT_FALSE(queue.ended());
  EXPECT_EQ(queue.pop(deadline_after(detail::Duration::max())), 1U);
  EXPECT_EQ(queue.pop(deadline_after(detail::Duration::max())), std::nullopt);
  EXPECT_TRUE(queue.ended());
}

TEST(Pacer, HoldsItsRateExactlyAndGivesLittleCreditForIdleTime) {
  detail::Pacer pacer(30000);  // A 64-byte frame takes 17.07 ns.
  const detail::TimePoint start{1h};
  detail::TimePoint now = start;
  pacer.resume(now);
  for (int i = 0; i < 3'000'000; ++i) now = pacer.admit(64, now);
  EXPECT_NEAR(detail::to_seconds(now - start), 0.0512, 1e-8);

  now += 10s;
  pacer.resume(now);
  EXPECT_GE(pacer.admit(37'500'000, now), now + 8ms);
}

TEST(Buffer, GivesZeroedHostMemoryWithOrWithoutHugePages) {
  for (const MemoryKind kind : {MemoryKind::host, MemoryKind::huge}) {
    detail::Diagnostics diagnostics;
    const detail::Buffer buffer(5000, {kind, 999}, &diagnostics);
    EXPECT_EQ(std::count(buffer.data(), buffer.data() + 5000, std::byte{0}), 5000);
    EXPECT_THAT(diagnostics.warnings(), Contains(HasSubstr("NUMA node 999")));
  }
}

TEST(Buffer, RefusesMoreThanTheMachineHas) {
  EXPECT_THAT(error_of([] { return detail::Buffer(1ULL << 46, {.name = "region 'vast'"}); }),
              AllOf(HasSubstr("lifecycle"), HasSubstr("region 'vast'")));
}

}  // namespace
}  // namespace gpuwire::test
