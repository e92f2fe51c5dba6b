#include "config/clipping.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "config/names.h"

namespace gpuwire::detail {
namespace {

struct ValueRange {
  double lowest;
  double highest;
};

ValueRange range_of(SampleType type) {
  const double count = std::ldexp(1, static_cast<int>(bits_of(type)));
  constexpr double kLargestBlockScale = 1 << 15;
  switch (kind_of(type)) {
    case SampleKind::signed_integer:
      return {-count / 2, count / 2 - 1};
    case SampleKind::unsigned_integer:
      return {0, count - 1};
    case SampleKind::block_floating:
      return {-count / 2 * kLargestBlockScale, (count / 2 - 1) * kLargestBlockScale};
    case SampleKind::floating:
      break;
  }
  // bf16 has the exponents of fp32, and loses only precision.
  const double largest = type == SampleType::fp16   ? 65504
                         : type == SampleType::fp64 ? std::numeric_limits<double>::max()
                                                    : std::numeric_limits<float>::max();
  return {-largest, largest};
}

}  // namespace

std::optional<std::string> describe_clipping(const DataTypes& types) {
  ValueRange input = range_of(types.input_type);
  if (!types.levels.empty())
    input = {std::ranges::min(types.levels), std::ranges::max(types.levels)};
  const auto [lowest, highest] = std::minmax(
      {(input.lowest - types.offset) * types.scale, (input.highest - types.offset) * types.scale});
  const ValueRange output = range_of(types.output_type);
  // A value just past the end is no further from it than rounding moves any other.
  const double slack = types.output_type == SampleType::fp16 ? 15 : 1 - 0x1p-20;
  if (types.saturate || (lowest >= output.lowest - slack && highest <= output.highest + slack))
    return std::nullopt;
  return fmt::format(
      "{} gives values from {:g} to {:g}, and {} holds only {:g} to {:g}, so samples beyond that "
      "{}. "
      "Choose a wider output_type or a smaller scale, or set saturate: true if that is meant",
      name_of(types.input_type), lowest, highest, name_of(types.output_type), output.lowest,
      output.highest,
      kind_of(types.output_type) == SampleKind::floating ? "overflow to infinity" : "clip");
}

}  // namespace gpuwire::detail
