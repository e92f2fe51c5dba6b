#pragma once

#include "transfer/transport.h"

namespace gpuwire::detail {

/// Connects the channels that the session needs, unless its connection has them.
std::unique_ptr<Route> open_tcp_route(Resources& resources, const SessionSetup& opening);

}  // namespace gpuwire::detail
