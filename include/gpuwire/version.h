#pragma once

#include <string_view>

#include "gpuwire/export.h"

/// The version of these headers.
#define GPUWIRE_VERSION_MAJOR 0
#define GPUWIRE_VERSION_MINOR 3
#define GPUWIRE_VERSION_PATCH 0
/// For comparisons, as in `#if GPUWIRE_VERSION >= 300`.
#define GPUWIRE_VERSION \
  (GPUWIRE_VERSION_MAJOR * 10000 + GPUWIRE_VERSION_MINOR * 100 + GPUWIRE_VERSION_PATCH)

namespace gpuwire {

/// The library's version, as "major.minor.patch".
GPUWIRE_API std::string_view version() noexcept;

}  // namespace gpuwire
