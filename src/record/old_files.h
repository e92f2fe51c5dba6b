#pragma once

// How a recording treats the files that are in its way, and its own if that is deleted.

#include <string>

#include "base/export.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {

/// Whether there is a regular file at `path` that is neither empty nor a capture with no packets.
GPUWIRE_TOOLS_API bool holds_data(const std::string& path);

/// A name beside the file for keeping it under: "run.npy" gives "run.20270131T120000Z.npy", with
/// the time of its last change. A later `attempt` gives another name.
GPUWIRE_TOOLS_API std::string name_for_keeping(const std::string& path, unsigned attempt);

/// Renames a file, unless the new name is taken, in which case it returns false. Throws Error.
GPUWIRE_TOOLS_API bool rename_unless_taken(const std::string& from, const std::string& to);

/// Renames a file that holds data, and returns its new name, or else nothing. Throws Error.
std::string keep_old_file(const std::string& path);

/// Throws Error if the open file has been deleted.
GPUWIRE_TOOLS_API void require_undeleted(int file, const std::string& path);

}  // namespace gpuwire::detail
