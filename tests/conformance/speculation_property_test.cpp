// Packets in device memory, with the copies, late packets and strays of a real network. Those must
// not send their bursts the slow way.

#include "support/dice.h"
#include "support/stage_paths.h"

namespace gpuwire::test {
namespace {

TEST(GpuSpeculations, AccountForCopiesLatePacketsAndStraysWithoutAReplay) {
  SKIP_WITHOUT_GPU();
  constexpr std::size_t kBytes = 24;
  std::uint64_t bursts = 0;
  std::uint64_t speculated = 0;
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const bool is_harsh = seed % 2 == 1;
    const std::uint32_t slots = is_harsh ? dice.pick({3U, 8U, 32U}) : dice.pick({64U, 100U});
    const std::uint32_t bits = is_harsh ? dice.pick({7U, 9U, 16U, 32U}) : dice.pick({16U, 32U});
    ReorderConfig config{.payload_byte_offset = 4,
                         .packet_size = kBytes,
                         .method = {{32 - bits, bits}, slots},
                         .offset_base = OffsetBase::udp_payload,
                         .open_batches = dice.pick({1U, 2U, 2U, 3U})};
    if (dice.one_in(3)) config.data_types = DataTypes{SampleType::int8, SampleType::fp32};
    const std::size_t odds = is_harsh ? dice.pick({10, 40, 100}) : 400;
    const std::size_t loss = dice.pick({0, 50});

    // Each packet has the time at which it arrives.
    std::vector<std::pair<std::size_t, std::uint32_t>> arrivals;
    const auto first = static_cast<std::uint32_t>(dice.below(100000));
    for (std::uint32_t i = 0; i < (is_harsh ? 1500U : 6000U); ++i) {
      if (dice.one_in(loss)) continue;
      const auto delay = [&] {
        return dice.below(dice.pick<std::size_t>({2, 10, slots * (config.open_batches + 3)}));
      };
      arrivals.emplace_back(i + (dice.one_in(odds) ? delay() : 0), first + i);
      while (dice.one_in(odds)) arrivals.emplace_back(i + delay(), first + i);
      if (dice.one_in(2 * odds)) arrivals.emplace_back(i, dice.below(UINT32_MAX));
    }
    std::stable_sort(arrivals.begin(), arrivals.end(),
                     [](auto& a, auto& b) { return a.first < b.first; });

    std::vector<std::vector<Sent>> pushes;
    const std::size_t longest_push = is_harsh ? dice.pick({20, 100}) : 300;
    for (const auto& [time, counter] : arrivals) {
      if (pushes.empty() || pushes.back().size() == longest_push) pushes.emplace_back();
      const bool is_odd = is_harsh && dice.one_in(10 * odds);
      const Bytes samples =
          noise(is_odd ? dice.below(2 * kBytes) : kBytes, counter + (is_odd ? 1 : 0));
      pushes.back().push_back({big_endian(counter, 4) + samples, Framing::udp_payload});
    }

    const auto run_on = [&](const StagePath& path) {
      return run_stage(path, config, pushes, 700 / slots * 3 + 60, slots * kBytes * 4);
    };
    const StageResult on_cpu = run_on(kStagePaths[0]);
    const StageResult result = run_on(kStagePaths[2]);
    ASSERT_EQ(result.counters, on_cpu.counters);
    ASSERT_TRUE(result.batches == on_cpu.batches);
    bursts += is_harsh ? 0 : pushes.size();
    speculated += is_harsh ? 0 : result.speculated_bursts;
  }
  // Five in six of those bursts have such a packet. Each stream's first few are always replayed.
  EXPECT_GT(speculated, bursts / 2) << bursts;
}

}  // namespace
}  // namespace gpuwire::test
