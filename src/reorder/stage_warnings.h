#pragma once

#include "base/diagnostics.h"
#include "reorder/stage.h"

namespace gpuwire::detail {

/// After the stage has finished: says what it discarded, padded or cannot vouch for, each with the
/// likely cause and the key to change.
void explain_stage(const Stage& stage, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
