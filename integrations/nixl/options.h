#pragma once

#include <filesystem>
#include <map>

#include "gpuwire/transfer.h"

namespace gpuwire::nixl {

using Parameters = std::map<std::string, std::string>;

struct Options {
  TransferOptions engine;
  std::filesystem::path counters_folder{};
};

/// Every parameter, with its default.
Parameters default_parameters();
/// One that is not given, or is empty, comes from the variable GPUWIRE_NIXL_<NAME>. Throws Error.
Options options_for(const std::string& agent, const Parameters& given);

}  // namespace gpuwire::nixl
