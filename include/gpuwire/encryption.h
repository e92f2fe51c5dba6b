#pragma once

#include <cstdint>
#include <string_view>

#include "gpuwire/export.h"

namespace gpuwire {

/// Whether connections between peers use TLS 1.3.
enum class Encryption : std::uint8_t {
  automatic,  ///< Unless the listener's address is loopback and neither side asks for it.
  on,         ///< Even on loopback.
  off,        ///< The peer must not require it.
};

/// Reads "auto", "on" or "off". Throws Error for any other word.
GPUWIRE_API Encryption parse_encryption(std::string_view name);

}  // namespace gpuwire
