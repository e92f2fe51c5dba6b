#pragma once

// A test program links CUDA's version of this or the model's.

#include <memory>

#include "gpuwire/memory.h"

namespace gpuwire::test {

/// A launch on the stream fails for as long as the result is kept. The GPU stays usable.
std::shared_ptr<void> fail_launches_on(CudaStream stream);

}  // namespace gpuwire::test
