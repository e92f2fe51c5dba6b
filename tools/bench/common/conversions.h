#pragma once

#include <string>
#include <vector>

#include "gpuwire/config.h"

namespace gpuwire::detail {

struct NamedConversion {
  std::string name;
  std::optional<DataTypes> types;
};

/// The values of --convert. Throws Error.
std::vector<NamedConversion> parse_conversions(const std::vector<std::string>& names);

}  // namespace gpuwire::detail
