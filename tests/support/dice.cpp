#include "support/dice.h"

#include "config/sample_types.h"

namespace gpuwire::test {

DataTypes Dice::any_types() {
  // The first few are the most used, and have kernels of their own.
  const auto input =
      static_cast<SampleType>(below(one_in(2) ? 6 : detail::kSampleTypeNames.size()));
  if (!detail::is_input_type(input)) return any_types();
  return any_types(input, kOutputTypes.at(below(kOutputTypes.size())));
}

DataTypes Dice::any_types(SampleType input, SampleType output) {
  DataTypes types{.input_type = input,
                  .output_type = output,
                  .endianness = pick({Endianness::host, Endianness::network}),
                  .scale = pick({1.0, 1.0, 0x1p-7, -1 / 127.0, 0x1p-60}),
                  .bit_order = pick({BitOrder::msb, BitOrder::lsb}),
                  .offset = pick({0.0, 0.0, 128.0, 1.5, 0.1}),
                  .complex = one_in(3),
                  .swap_iq = one_in(4)};
  if (detail::bits_of(input) > 4 || one_in(2)) return types;
  types.levels.resize(std::size_t{1} << detail::bits_of(input));
  for (double& level : types.levels) level = static_cast<double>(below(4000)) / 7 - 200;
  return types;
}

}  // namespace gpuwire::test
