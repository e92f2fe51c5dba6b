#pragma once

#include "config/fields.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// Reads the value of `cfg`.
Config read_config(const Value& cfg);

}  // namespace gpuwire::detail
