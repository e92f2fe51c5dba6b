#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace gpuwire::nixl {

/// The version of NIXL that a library holds, such as "1.4.1", or empty if it tells none.
inline std::string version_in(std::string_view library) {
  // NIXL has no call for its version, but holds the two strings with which it logs it.
  constexpr std::string_view kLabel = "NIXL version: ";
  const std::size_t label = library.find(kLabel);
  if (label == std::string_view::npos) return {};
  std::string_view rest = library.substr(label + kLabel.size(), 64);
  rest.remove_prefix(std::min(rest.find_first_not_of('\0'), rest.size()));
  return std::string(rest.substr(0, rest.find_first_not_of("0123456789.")));
}

/// Whether it has the interface of nixl_abi.h. NIXL's own number for its interface stays 1 while
/// its classes change.
inline bool is_supported(std::string_view version) {
  return version.starts_with("1.4.") || version.starts_with("1.5.");
}

inline std::string explain_unsupported(const std::string& version) {
  return "the back end GPUWIRE fits NIXL 1.4 and 1.5, and not " +
         (version.empty() ? "one that does not tell its version" : version);
}

}  // namespace gpuwire::nixl
