#pragma once

// Advice for failures that come from the limits of this process.

#include <cstddef>
#include <optional>
#include <string>

namespace gpuwire::detail {

/// Set if `ulimit -v` or `ulimit -d` applies.
std::optional<std::string> advice_on_memory_limit();

/// For a failure that gave no reason: set if a limit would not allow `files` more open files, or
/// the stacks of `threads` more threads.
std::optional<std::string> advice_on_exhausted_limit(int files, std::size_t threads);

/// `advice`, or better advice if `message` quotes an errno that comes from a limit.
std::string advice_for(const std::string& message, const std::string& advice);

}  // namespace gpuwire::detail
