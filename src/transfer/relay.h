#pragma once

// Moves pieces through a buffer on each side: one side packs them, a transport carries the long
// message, and the other side unpacks it. The target is told which pieces on a channel. This serves
// many short pieces, and memory that the transport cannot reach.

#include "transfer/transport.h"

namespace gpuwire::detail {

/// The route is shared by all of a connection's sessions between the same kinds of memory. It waits
/// for the peer, and throws Error.
std::shared_ptr<Route> open_relay(Resources& resources, const NamedTransport& transport,
                                  const SessionSetup& opening, const Packing& packing);

}  // namespace gpuwire::detail
