#pragma once

#include "base/export.h"
#include "config/fields.h"
#include "gpuwire/config.h"

namespace gpuwire {

void read_fields(detail::Fields& fields, ReorderConfig& stage);

}  // namespace gpuwire

namespace gpuwire::detail {

/// Reads the value of `cfg`.
Config read_config(const Value& cfg);

/// Reads a MemoryRegionConfig, QueueConfig or FlowConfig that stands alone. Throws Error.
GPUWIRE_TOOLS_API void read_part(const Node& node, MemoryRegionConfig& part);
GPUWIRE_TOOLS_API void read_part(const Node& node, QueueConfig& part);
GPUWIRE_TOOLS_API void read_part(const Node& node, FlowConfig& part);

}  // namespace gpuwire::detail
