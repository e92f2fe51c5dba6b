#pragma once

#include "config/load.h"

namespace gpuwire::detail {

/// A generator that feeds the stage "samples" through memory, as fast as its batches are taken.
Document loopback_source(std::uint32_t sample_bytes, std::uint32_t batch_bytes,
                         std::optional<int> gpu);

}  // namespace gpuwire::detail
