#pragma once

#include "stream/plan/plan.h"

namespace gpuwire::detail {

/// Takes the queues that the options leave out from a new plan, and gives each interface that
/// starts some engine other than `none`. Throws Error.
void select_queues(Plan& plan, const StreamOptions& options, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
