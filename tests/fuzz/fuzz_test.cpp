// Replays each fuzz target's seeds, the inputs that once broke it, and damaged descriptors.

#include <filesystem>

#include "fuzz/target.h"
#include "support/dice.h"
#include "support/files.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

class Fuzz : public testing::TestWithParam<const FuzzTarget*> {};

TEST_P(Fuzz, TakesItsSeedsAndSurvivesItsFindings) {
  const std::vector<Bytes> seeds = GetParam()->seeds();
  ASSERT_THAT(seeds, Not(IsEmpty()));
  for (std::size_t i = 0; i < seeds.size(); ++i) EXPECT_TRUE(GetParam()->run(seeds[i])) << i;
  for (const auto& entry : std::filesystem::directory_iterator("tests/fuzz/findings")) {
    if (!entry.path().filename().string().starts_with(GetParam()->name)) continue;
    EXPECT_NO_THROW(GetParam()->run(read_bytes(entry.path()))) << entry.path();
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzz, testing::ValuesIn(fuzz_targets()),
                         [](const auto& each) { return each.param->name; });

TEST(DescriptorFuzz, ADamagedDescriptorIsRefusedOrReadAsItStands) {
  Dice dice(6);
  for (const Bytes& seed : kDescriptorFuzz.seeds()) {
    int accepted = 0;
    for (int turn = 0; turn < 2000; ++turn) {
      Bytes descriptor = seed;
      dice.damage(descriptor);
      accepted += kDescriptorFuzz.run(descriptor) ? 1 : 0;
    }
    EXPECT_GT(accepted, 500);
    EXPECT_LT(accepted, 1800);
  }
}

}  // namespace
}  // namespace gpuwire::test
