#pragma once

#include "plugin/command.h"
#include "plugin/shared_status.h"

namespace gpuwire::detail {

/// Loads the plug-in that the board names, and runs its smoke test and its workload; or for --list
/// only describes it. All that it has to say goes on the board.
void run_plugin(const PluginOptions& options, Board& board);

}  // namespace gpuwire::detail
