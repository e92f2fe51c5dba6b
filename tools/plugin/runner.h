#pragma once

#include "plugin/command.h"
#include "plugin/shared_status.h"

namespace gpuwire::detail {

/// Loads the plug-in that the shared status names, and runs its smoke test and its workload; or for
/// --list only describes it. All its results go into the shared status.
void run_plugin(const PluginOptions& options, SharedStatus& shared_status);

}  // namespace gpuwire::detail
