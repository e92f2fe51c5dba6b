#pragma once

// Which files a command may replace: only what can be made again, unless it is given --force.

#include <string>
#include <vector>

#include "measure/report.h"

namespace gpuwire::detail {

/// For --force. It holds for the rest of the process.
void allow_any_overwrite();
bool is_any_overwrite_allowed();

/// The first bytes of a regular file. Empty for any other, which reading would disturb.
std::string start_of(const std::string& path, std::size_t bytes);

/// Whether the file is one that --json has written.
bool is_result_file(const std::string& path);
/// Whether nothing is lost by replacing it. It is absent, empty, a pipe or a device; a result file
/// or a page; or what a command has made from a capture, and nobody has changed since.
bool can_be_made_again(const std::string& path);
/// Throws Error unless that holds, or --force was given.
void require_replaceable(const std::string& path);

/// Ends a config with a comment by which can_be_made_again() knows it, until it is edited.
std::string with_checksum_comment(const std::string& config);
/// The same for a finished recording, which has no place for a comment. It needs a file system with
/// extended attributes.
void mark_as_made_from_capture(const std::string& path);

/// Renames the file and those beside it, if they hold data and --force was not given. Returns a
/// sentence that says so, or nothing. Throws Error.
std::string move_aside(const std::string& path);

}  // namespace gpuwire::detail
