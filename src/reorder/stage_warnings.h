#pragma once

#include "base/diagnostics.h"
#include "reorder/stage.h"

namespace gpuwire::detail {

/// Warns of what the stage has discarded, padded or cannot vouch for so far, each with the likely
/// cause and the key to change. For the thread that feeds it.
void explain_stage(const Stage& stage, bool has_finished);

}  // namespace gpuwire::detail
