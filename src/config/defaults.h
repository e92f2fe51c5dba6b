#pragma once

#include <string>
#include <vector>

#include "base/export.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// Gives each reorder stage what it needs and the config leaves out: a name, a flow, a queue, and
/// regions of the right size. Returns a line of "path: value" for each. The config need not be
/// valid.
std::vector<std::string> fill_defaults(Config& config);

/// The part of that which a stage without a stream needs. `num_bufs` is that of its output region,
/// if it has one yet.
GPUWIRE_TOOLS_API void fill_stage_defaults(ReorderConfig& stage,
                                           std::optional<std::size_t> num_bufs);

}  // namespace gpuwire::detail
