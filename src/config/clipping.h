#pragma once

#include <optional>
#include <string>

#include "gpuwire/config.h"

namespace gpuwire::detail {

/// Says which values the conversion's output cannot hold, and what to change. Empty if it holds
/// them all, or if the config asks for saturation. `types` must be valid, with its input type
/// known.
std::optional<std::string> describe_clipping(const DataTypes& types);

}  // namespace gpuwire::detail
