// The rules for a stage's data_types.

#include <fmt/core.h>

#include <cmath>

#include "config/clipping.h"
#include "config/names.h"
#include "config/validate.h"

namespace gpuwire::detail {
namespace {

/// These keep every result a normal float, which rounding only once relies on.
bool has_size_within(double value, double most) {
  return std::abs(value) <= most && std::abs(value) >= 1 / most;
}

void check_levels(const DataTypes& types, const std::string& path, Problems& problems) {
  const std::size_t count = types.levels.size();
  const std::uint32_t bits = bits_of(types.input_type);
  if (count == 0) return;
  if (!std::all_of(types.levels.begin(), types.levels.end(),
                   [](double level) { return std::isfinite(level); })) {
    problems.error(path, "has a level that is no number", "Give a number for each code.");
  } else if (types.input_from_header) {
    if (count != 2 && count != 4 && count != 16)
      problems.error(path, fmt::format("has {} levels", count),
                     "Give 2, 4 or 16, one for each code.");
  } else if (bits > 4) {
    problems.error(
        path,
        fmt::format("is for types of up to 4 bits, and {} has more", name_of(types.input_type)),
        "Use offset and scale.");
  } else if (count != std::size_t{1} << bits) {
    problems.error(path,
                   fmt::format("has {} levels, and {} has {} codes", count,
                               name_of(types.input_type), 1 << bits),
                   "Give one for each code, from all zeros to all ones.");
  }
}

}  // namespace

void check_types(const DataTypes& types, const Method& method, const std::string& path,
                 Problems& problems) {
  if (!is_input_type(types.input_type)) {
    problems.error(path + ".input_type", fmt::format("{} is no input", name_of(types.input_type)),
                   kInputTypesAdvice);
  }
  if (types.input_from_header && !method.narrowest_type)
    problems.error(path + ".input_type", "is missing", "This method's packets do not give it.");
  if (!is_output_type(types.output_type)) {
    problems.error(path + ".output_type",
                   fmt::format("{} is no output", name_of(types.output_type)), kOutputTypesAdvice);
  }
  if (types.padded_words &&
      (kind_of(types.input_type) == SampleKind::block_floating ||
       is_packed_pixel(types.input_type) || types.input_type == SampleType::int24))
    problems.error(path + ".padded_words", "is for integers of up to 16 bits", "Remove it.");
  if (!has_size_within(types.scale, 0x1p60))
    problems.error(path + ".scale", "is out of range", "Give a size from 2^-60 to 2^60.");
  if (types.offset != 0 && !has_size_within(types.offset, 0x1p40))
    problems.error(path + ".offset", "is out of range", "Give 0, or a size from 2^-40 to 2^40.");
  if (!problems.is_unsound(path + ".input_type")) check_levels(types, path + ".levels", problems);
  for (const char* key : {".input_type", ".output_type", ".scale", ".offset", ".levels"}) {
    if (types.input_from_header || problems.is_unsound(path + key)) return;
  }
  if (const auto clipping = describe_clipping(types)) problems.warn(path, *clipping);
}

}  // namespace gpuwire::detail
