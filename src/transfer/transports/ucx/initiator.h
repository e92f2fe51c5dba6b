#pragma once

#include "transfer/transports/ucx/context.h"

namespace gpuwire::detail {

/// Connects to the peer's worker, unless the session's connection has done so.
std::unique_ptr<Route> open_ucx_route(Resources& resources, const std::shared_ptr<UcxContext>& ucx,
                                      const SessionSetup& opening);

}  // namespace gpuwire::detail
