#include <csignal>
#include <future>
#include <thread>

#include "conformance/suites/gpu_writes.h"

namespace gpuwire::test {
namespace {

using device::Result;
using device::Scope;
using Style = Exchange::Style;

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpuWrites);

TEST_P(GpuWrites, DataIsWholeWhenItsSignalIsSeen) {
  const std::array channels{open(0), open(1)};
  ASSERT_EQ(channels[0].path(), GetParam().path);
  Exchange exchange{
      .sides = {channels[0].handle(), channels[1].handle()},
      .groups = is_model() ? 3 : kMostGroups,
      .turns = is_model() ? std::min<std::uint64_t>(20, GetParam().turns) : GetParam().turns,
      .counts = &counts()};
  for (const Scope scope : {Scope::thread, Scope::warp, Scope::block}) {
    for (const Style style : {Style::one_write, Style::fenced, Style::flushed, Style::by_queue}) {
      if (style == Style::by_queue && (is_direct() || scope != Scope::thread)) continue;
      const std::uint64_t most = scope == Scope::thread ? 100 : 5000;
      for (const auto& [bytes, skew] : std::vector<std::pair<std::uint64_t, std::uint64_t>>{
               {8, 0}, {8, 8}, {5, 3}, {most, 0}, {most + 3, 4}, {77, 1}}) {
        reset();
        exchange.scope = scope;
        exchange.style = style;
        exchange.bytes = bytes;
        exchange.skew = skew;
        run_exchange(exchange);
        SCOPED_TRACE(testing::Message() << "scope " << static_cast<int>(scope) << ", style "
                                        << static_cast<int>(style) << ", " << bytes << " bytes");
        ASSERT_EQ(count_of(Result::ok), 2 * exchange.groups);
        ASSERT_EQ(counts().checked, exchange.groups * exchange.turns);
        ASSERT_EQ(counts().wrong, 0);
      }
    }
  }
}

TEST_P(GpuWrites, RefusesWhatIsOutOfRangeAndWritesNothing) {
  const DeviceChannel channel = open(0);
  run_bad_calls(channel.handle(), &counts());
  EXPECT_EQ(count_of(Result::invalid), 9);
  EXPECT_EQ(count_of(Result::ok), 1);
  Bytes held(memories_[1]->size(), 1);
  detail::copy_now(held.data(), memories_[1]->data(), held.size(), 0);
  EXPECT_TRUE(held == Bytes(held.size()));
}

TEST_P(GpuWrites, AWaitEndsAtItsDeadlineOrWhenCancelled) {
  DeviceChannel channel = open(0);
  run_vain_wait(channel.handle(), 1'000'000, &counts());
  EXPECT_EQ(count_of(Result::timeout), 1);
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(50ms);
    channel.cancel();
  });
  run_vain_wait(channel.handle(), 20'000'000'000, &counts());
  EXPECT_EQ(count_of(Result::cancelled), 1);
  EXPECT_EQ(channel.status(), TransferStatus::done);
}

TEST_P(GpuWrites, ReachesAnotherProcessAndFailsOnceItDies) {
  if (nic_) GTEST_SKIP() << "the model of a NIC is in one process";
  Target target(GetParam().kind == MemoryKind::device ? Memory::device : Memory::allocated, 4096,
                {});
  const DeviceChannel channel = open(0, target.descriptor);
  const Bytes data = noise(64, 1);
  detail::copy_now(memories_[0]->data(), data.data(), data.size(), 0);
  run_vain_wait(channel.handle(), 1, &counts());
  EXPECT_EQ(target.get(View::kMargin, 64), data);

  target.signal(SIGKILL);
  run_vain_wait(channel.handle(), 20'000'000'000, &counts());
  EXPECT_EQ(count_of(Result::failed), 1);
  EXPECT_EQ(channel.status(), TransferStatus::peer_lost);
}

TEST_P(GpuWrites, LearnsOfADeregistrationWhichWaitsForADirectChannel) {
  std::optional channel = open(0);
  auto confirmed = std::async(std::launch::async, [&] { return memories_[1]->deregister(); });
  eventually([&] { return channel->status() != TransferStatus::done; });
  EXPECT_EQ(channel->status(), TransferStatus::stale);
  EXPECT_EQ(confirmed.wait_for(is_direct() ? 100ms : kMaxWait),
            is_direct() ? std::future_status::timeout : std::future_status::ready);
  channel.reset();
  EXPECT_TRUE(confirmed.get());
}

}  // namespace
}  // namespace gpuwire::test
