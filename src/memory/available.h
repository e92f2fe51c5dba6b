#pragma once

#include "base/export.h"
#include "base/files.h"

namespace gpuwire::detail {

/// The bytes that this process can still take before the kernel, or a container's limit, kills it.
GPUWIRE_TOOLS_API std::uint64_t available_memory(const Path& root = "/");

}  // namespace gpuwire::detail
