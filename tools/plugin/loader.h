#pragma once

#include <string>
#include <vector>

#include "gpuwire/plugin.h"

namespace gpuwire::detail {

/// Where names are looked up: the absolute entries of GPUWIRE_PLUGIN_PATH, then the install folder.
std::vector<std::string> plugin_folders();
/// The file for each name, from the first folder that has it.
std::vector<std::string> installed_plugins();
/// A name with a slash is a path. Throws an Error of layer load.
std::string find_plugin(const std::string& name);

/// Loads it for good, and returns a complete table. Members that it is too old for are zero.
/// Throws an Error of layer load, registration or version.
gpuwire_plugin load_plugin(const std::string& path);

}  // namespace gpuwire::detail
