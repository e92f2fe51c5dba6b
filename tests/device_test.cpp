// The device API, on each of its paths.

#include <csignal>
#include <future>
#include <thread>

#include "memory/gpu.h"
#include "support/scenarios.h"
#include "support/targets.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using device::Result;
using device::Scope;
using Style = Exchange::Style;

struct DevicePath {
  const char* name;
  const char* path;
  const char* transport;
  MemoryKind kind;
  std::uint64_t turns;  ///< As many as a real GPU does in a moment.
};

class GpuWrites : public testing::TestWithParam<DevicePath> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_GPU();
    tally_ = detail::Buffer(sizeof(Tally), {MemoryKind::host_pinned});
    for (auto& engine : engines_)
      engine.emplace(TransferOptions{.transport = GetParam().transport});
    for (const int side : {0, 1})
      memories_[side] =
          engines_[side]->allocate(kMostGroups * Exchange::kPerGroup, GetParam().kind);
    reset();
  }

  DeviceChannel open(int side, std::span<const std::byte> descriptor) {
    // A short queue, so that it fills and wraps.
    return {*memories_[side], descriptor, {.path = GetParam().path, .queue_size = 16}};
  }
  DeviceChannel open(int side) { return open(side, memories_[1 - side]->descriptor()); }

  void reset() {
    tally() = {};
    const Bytes zeros(memories_[0]->size());
    for (const auto& memory : memories_)
      detail::copy_now(memory->data(), zeros.data(), zeros.size(), 0);
  }

  Tally& tally() const { return tally_.as<Tally>().front(); }
  std::uint64_t count_of(Result result) const {
    return tally().results[static_cast<unsigned>(result)];
  }
  static bool is_model() { return detail::cuda::device_info(0).name == "model"; }
  static bool is_direct() { return GetParam().path == std::string("direct"); }

  static constexpr unsigned kMostGroups = 32;
  detail::Buffer tally_;
  std::array<std::optional<TransferEngine>, 2> engines_;
  std::array<std::optional<Registration>, 2> memories_;
};

TEST_P(GpuWrites, DataIsWholeWhenItsSignalIsSeen) {
  const std::array channels{open(0), open(1)};
  ASSERT_EQ(channels[0].path(), GetParam().path);
  Exchange exchange{.sides = {channels[0].handle(), channels[1].handle()},
                    .groups = is_model() ? 3 : kMostGroups,
                    .turns = is_model() ? 20 : GetParam().turns,
                    .tally = &tally()};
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
        ASSERT_EQ(tally().checked, exchange.groups * exchange.turns);
        ASSERT_EQ(tally().wrong, 0);
      }
    }
  }
}

TEST_P(GpuWrites, RefusesWhatIsOutOfRangeAndWritesNothing) {
  const DeviceChannel channel = open(0);
  run_bad_calls(channel.handle(), &tally());
  EXPECT_EQ(count_of(Result::invalid), 9);
  EXPECT_EQ(count_of(Result::ok), 1);
  Bytes held(memories_[1]->size(), 1);
  detail::copy_now(held.data(), memories_[1]->data(), held.size(), 0);
  EXPECT_TRUE(held == Bytes(held.size()));
}

TEST_P(GpuWrites, AWaitEndsAtItsDeadlineOrWhenCancelled) {
  DeviceChannel channel = open(0);
  run_vain_wait(channel.handle(), 1'000'000, &tally());
  EXPECT_EQ(count_of(Result::timeout), 1);
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(50ms);
    channel.cancel();
  });
  run_vain_wait(channel.handle(), 20'000'000'000, &tally());
  EXPECT_EQ(count_of(Result::cancelled), 1);
  EXPECT_EQ(channel.status(), TransferStatus::done);
}

TEST_P(GpuWrites, ReachesAnotherProcessAndFailsOnceItDies) {
  Target target(GetParam().kind == MemoryKind::device ? Memory::device : Memory::allocated, 4096,
                {});
  const DeviceChannel channel = open(0, target.descriptor);
  const Bytes data = noise(64, 1);
  detail::copy_now(memories_[0]->data(), data.data(), data.size(), 0);
  run_vain_wait(channel.handle(), 1, &tally());
  EXPECT_EQ(target.get(View::kMargin, 64), data);

  target.signal(SIGKILL);
  run_vain_wait(channel.handle(), 20'000'000'000, &tally());
  EXPECT_EQ(count_of(Result::failed), 1);
  EXPECT_EQ(channel.status(), TransferStatus::peer_lost);
}

TEST_P(GpuWrites, LearnsOfADeregistrationWhichWaitsForADirectChannel) {
  std::optional channel = open(0);
  auto confirmed = std::async(std::launch::async, [&] { return memories_[1]->deregister(); });
  for (int tries = 0; tries < 2000 && channel->status() == TransferStatus::done; ++tries)
    std::this_thread::sleep_for(10ms);
  EXPECT_EQ(channel->status(), TransferStatus::stale);
  EXPECT_EQ(confirmed.wait_for(is_direct() ? 100ms : kPatience),
            is_direct() ? std::future_status::timeout : std::future_status::ready);
  channel.reset();
  EXPECT_TRUE(confirmed.get());
}

INSTANTIATE_TEST_SUITE_P(
    Each, GpuWrites,
    testing::Values(DevicePath{"DirectDevice", "direct", "auto", MemoryKind::device, 6000},
                    DevicePath{"DirectPinned", "direct", "auto", MemoryKind::host_pinned, 100},
                    DevicePath{"ProxyShm", "proxy", "auto", MemoryKind::host_pinned, 100},
                    DevicePath{"ProxyIpc", "proxy", "auto", MemoryKind::device, 30},
                    DevicePath{"ProxyTcp", "proxy", "tcp", MemoryKind::device, 10}),
    [](const auto& path) { return path.param.name; });

TEST(GpuChannel, ChoosesItsPathAndRefusesBadSetUp) {
  SKIP_WITHOUT_GPU();
  TransferEngine engine;
  const Registration gpu = engine.allocate(64, MemoryKind::device);
  const Registration host = engine.allocate(64);
  const Target unmappable(Memory::plain, 64, {});
  EXPECT_EQ(DeviceChannel(gpu, host.descriptor()).path(), "direct");
  EXPECT_THAT(DeviceChannel(gpu, unmappable.descriptor).reason(),
              AllOf(HasSubstr("a thread carries"), HasSubstr("not direct: ")));
  EXPECT_THAT(error_of([&] { DeviceChannel(gpu, unmappable.descriptor, {.path = "direct"}); }),
              HasSubstr("not from allocate()"));
  EXPECT_THAT(error_of([&] { DeviceChannel(host, gpu.descriptor()); }), HasSubstr("lifecycle: "));
  EXPECT_THAT(error_of([&] { DeviceChannel(gpu, gpu.descriptor(), {.queue_size = 100}); }),
              HasSubstr("config: queue_size"));
}

}  // namespace
}  // namespace gpuwire::test
