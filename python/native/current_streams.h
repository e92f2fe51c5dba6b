#pragma once

#include <span>

#include "arguments.h"

namespace gpuwire::python {

/// Orders a request after the current streams of PyTorch and CuPy on these GPUs. Returns the stream
/// that the request should give as `after`. If it returns none, the request has only to follow each
/// GPU's default stream. `can_name_stream` says that all its local memory is on one GPU.
std::optional<UserStream> follow_current_streams(std::span<const int> gpus, bool can_name_stream);

}  // namespace gpuwire::python
