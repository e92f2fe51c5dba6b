#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Any network and any memory: parallel connections, with the target's workers doing its part.
std::unique_ptr<Transport> make_tcp(Resources& resources);

}  // namespace gpuwire::detail
