#include "bench/common/conversions.h"

#include <fmt/core.h>

#include "config/derived.h"
#include "config/names.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

std::vector<NamedConversion> parse_conversions(const std::vector<std::string>& names) {
  std::vector<NamedConversion> conversions;
  const auto add = [&](SampleType from, SampleType to) {
    conversions.push_back({fmt::format("{}:{}", name_of(from), name_of(to)), DataTypes{from, to}});
  };
  for (const std::string& name : names) {
    const auto parts = split(name, ':');
    const auto from = parse_name<SampleType>(parts.front());
    const auto to = parse_name<SampleType>(parts[parts.size() > 1 ? 1 : 0]);
    if (name == "copy" || name == "all") conversions.push_back({"copy", std::nullopt});
    if (name == "all") {
      using enum SampleType;
      for (const SampleType input : {int4, int8, uint8, int12, int16, int32}) {
        for (const SampleType output : {int32, fp16, bf16, fp32, fp64}) add(input, output);
      }
    } else if (from && to && is_input_type(*from) && is_output_type(*to) &&
               (parts.size() == 2 ||
                (parts.size() == 3 && (parts[2] == "complex" || parts[2] == "swap_iq")))) {
      add(*from, *to);
      if (parts.size() == 2) continue;
      conversions.back().name += ":" + std::string(parts[2]);
      conversions.back().types->complex = true;
      conversions.back().types->swap_iq = parts[2] == "swap_iq";
    } else if (name != "copy") {
      throw Error(
          Layer::config, "--convert: '" + name + "' is not a conversion",
          "Give copy, all, or INPUT:OUTPUT with the types of data_types, such as int8:fp32 or "
          "uint2:fp16:complex.");
    }
  }
  return conversions;
}

}  // namespace gpuwire::detail
