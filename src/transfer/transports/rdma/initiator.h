#pragma once

#include "transfer/transports/rdma/nics.h"

namespace gpuwire::detail {

/// Throws Error.
std::unique_ptr<Route> open_rdma_route(Resources& resources, Nics& nics,
                                       const SessionSetup& opening);

}  // namespace gpuwire::detail
