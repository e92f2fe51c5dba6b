#include "support/dice.h"

#include "config/sample_types.h"

namespace gpuwire::test {

DataTypes Dice::any_types() {
  // Half of the time, one of the most used, which have kernels of their own.
  using enum SampleType;
  const auto input = one_in(2) ? pick({int4, int8, uint8, int12, int16, int32})
                               : static_cast<SampleType>(below(detail::kSampleTypeNames.size()));
  if (!detail::is_input_type(input)) return any_types();
  return any_types(input, kOutputTypes.at(below(kOutputTypes.size())));
}

DataTypes Dice::any_types(SampleType input, SampleType output) {
  DataTypes types{.input_type = input,
                  .output_type = output,
                  .endianness = pick({Endianness::host, Endianness::network}),
                  .bit_order = pick({BitOrder::msb, BitOrder::lsb}),
                  .scale = pick({1.0, 1.0, 0x1p-7, -1 / 127.0, 0x1p-60}),
                  .offset = pick({0.0, 0.0, 128.0, 1.5, 0.1}),
                  .complex = one_in(3),
                  .swap_iq = one_in(4)};
  if (detail::bits_of(input) > 4 || one_in(2)) return types;
  types.levels.resize(std::size_t{1} << detail::bits_of(input));
  for (double& level : types.levels) level = static_cast<double>(below(4000)) / 7 - 200;
  return types;
}

}  // namespace gpuwire::test
