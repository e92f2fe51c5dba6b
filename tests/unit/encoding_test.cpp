// A stage's conversion, run backwards.

#include "send/encoding.h"

#include <hwy/targets.h>

#include "config/names.h"
#include "support/dice.h"
#include "support/testing.h"

namespace gpuwire::test {
namespace {

using Octets = std::vector<std::byte>;

std::vector<double> decode(DataTypes types, const Octets& wire) {
  types.output_type = SampleType::fp64;
  const detail::Conversion conversion = detail::make_conversion(types);
  std::vector<double> values(conversion.samples_in(wire.size()));
  for (std::uint32_t i = 0; i < values.size(); ++i)
    values[i] = std::bit_cast<double>(conversion.encode(conversion.load(wire.data(), i)));
  return values;
}

Octets noise_of(Dice& dice, std::size_t bytes) {
  Octets octets(bytes);
  for (std::byte& each : octets) each = static_cast<std::byte>(dice.below(256));
  return octets;
}

template <class Value>
std::pair<std::vector<double>, std::uint32_t> through_the_wire(const DataTypes& types,
                                                               const std::vector<Value>& values,
                                                               std::size_t bytes, double gain = 1) {
  Octets wire(bytes);
  const auto element = sizeof(Value) == 4 ? detail::Element::fp32 : detail::Element::fp64;
  const std::uint32_t clipped =
      detail::encode_on_cpu(detail::make_encoding(types, element, gain),
                            std::as_bytes(std::span(values)).data(), bytes, wire.data());
  return {decode(types, wire), clipped};
}

TEST(Encoding, EveryValueThatTheWireCanHoldComesBack) {
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    Dice dice(seed);
    const DataTypes types = dice.any_types();
    if (detail::kind_of(types.input_type) == detail::SampleKind::floating && types.offset != 0)
      continue;
    const std::size_t bytes = detail::group_of(types).bytes * (1 + dice.below(40));
    std::vector<double> values = decode(types, noise_of(dice, bytes));
    std::ranges::replace_if(values, [](double value) { return std::isnan(value); }, 0);
    const auto [again, clipped] = through_the_wire(types, values, bytes);
    ASSERT_EQ(again, values) << seed << " " << detail::name_of(types.input_type);
    ASSERT_EQ(clipped, 0) << seed;
  }
}

TEST(Encoding, EachInstructionSetGivesThePlainCodesBytes) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (std::uint64_t seed = 0; seed < 1500; ++seed) {
      Dice dice(seed);
      const DataTypes types = dice.any_types();
      const auto element = static_cast<detail::Element>(dice.below(11));
      const detail::Encoding encoding =
          detail::make_encoding(types, element, dice.pick({1.0, 0.37}));
      const std::size_t bytes = 1 + dice.below(dice.pick({50, 3000}));
      Octets values = noise_of(dice, 64 * bytes + 8);
      // Without F16C, Highway takes an infinite half for a large number.
      for (std::size_t i = 1; element == detail::Element::fp16 && i < values.size(); i += 2)
        values[i] &= std::byte{0xfb};
      Octets plain(bytes);
      Octets fast(bytes);
      const std::size_t whole = encoding.wire.samples_in(bytes) != 0 ? bytes : 0;
      ASSERT_EQ(detail::encode_on_cpu(encoding, values.data(), whole, fast.data()),
                encoding.encode(values.data(), whole, plain.data()))
          << seed;
      ASSERT_EQ(fast, plain) << seed << " on " << hwy::TargetName(target);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Encoding, ValuesRoundToTheNearestAndThoseThatClipAreCounted) {
  const std::vector<float> values{0.2F, 0.25F, 0.75F, -1.3F, 3.7F, 3.8F, -100, NAN};
  const auto [nibbles, clipped] = through_the_wire({SampleType::int4}, values, 4, 2);
  EXPECT_THAT(nibbles, ElementsAre(0, 0, 2, -3, 7, 7, -8, 0));
  EXPECT_EQ(clipped, 3);
  const DataTypes levels{.input_type = SampleType::uint2, .levels = {-3, 1, -1, 3}};
  EXPECT_THAT(through_the_wire(levels, values, 2).first, ElementsAre(1, 1, 1, -1, 3, 3, -3, -1));
}

TEST(Encoding, ABlockGetsTheLeastExponentThatHoldsIt) {
  std::vector<float> values(24, 6);
  values[5] = 1020;
  const auto [block, clipped] = through_the_wire({SampleType::bfp9}, values, 28);
  EXPECT_EQ(block[5], 1020);
  EXPECT_EQ(block[0], 8);
  EXPECT_EQ(clipped, 0);
}

}  // namespace
}  // namespace gpuwire::test
