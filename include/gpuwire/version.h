#pragma once

#include <string_view>

#include "gpuwire/export.h"

namespace gpuwire {

/// The library's version, as "major.minor.patch".
GPUWIRE_API std::string_view version() noexcept;

}  // namespace gpuwire
