#pragma once

#include "engines/common/engine.h"
#include "stream/plan/plan.h"

namespace gpuwire::detail {

/// For each interface of the plan, its link, or null if it does not start. Throws Error.
std::vector<std::shared_ptr<NetworkLink>> open_links(Plan& plan, const StreamOptions& options,
                                                     Diagnostics& diagnostics);

}  // namespace gpuwire::detail
