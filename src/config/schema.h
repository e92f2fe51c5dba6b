#pragma once

#include "config/fields.h"
#include "gpuwire/config.h"

namespace gpuwire {

void read_fields(detail::Fields& fields, ReorderConfig& stage);

}  // namespace gpuwire

namespace gpuwire::detail {

/// Reads the value of `cfg`.
Config read_config(const Value& cfg);

/// Reads a MemoryRegionConfig, QueueConfig or FlowConfig that stands alone. Throws Error.
template <class Part>
void read_part(const Node& node, Part& part);

}  // namespace gpuwire::detail
