#pragma once

#include "reorder/stage.h"

namespace gpuwire::detail {

/// The buffers that a published stage needs besides its region's, for its history and its monitors.
std::size_t reserved_buffers_of(const ReorderConfig& stage);

/// From now on a thread takes the stage's batches and lends each to every reader, among them the
/// stage's own application. Call it before the first packet. Throws Error.
void publish(Stage& stage);

}  // namespace gpuwire::detail
