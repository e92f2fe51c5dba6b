#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Host memory on one host: the initiator's CPU copies, and the target's does nothing.
std::unique_ptr<Transport> make_shm(Resources& resources);

}  // namespace gpuwire::detail
