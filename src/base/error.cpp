#include "gpuwire/error.h"

#include <array>

#include "base/limits.h"
#include "gpuwire/version.h"

namespace gpuwire {

std::string_view version() noexcept {
  return GPUWIRE_VERSION_TEXT;
}

std::string_view to_string(Layer layer) noexcept {
  constexpr std::array names{"config",    "input",        "build",   "device",
                             "lifecycle", "connection",   "version", "measurement",
                             "load",      "registration", "runtime", "system"};
  return names[static_cast<std::size_t>(layer)];
}

Error::Error(Layer layer, const std::string& message, const std::string& advice)
    : std::runtime_error(message), layer_(layer), advice_(detail::advice_for(message, advice)) {}

}  // namespace gpuwire
