#pragma once

// For a peer's GPU memory that has no handle to share, such as that of cudaMallocAsync. Requests
// travel on channels as with tcp. Their data passes through a buffer on the target's GPU, which one
// side's kernel fills and the other's empties.

#include "transfer/transport.h"

namespace gpuwire::detail {

/// The initiator's side. `gpu` copies between the local region and the buffer. Throws Error.
std::unique_ptr<Route> open_shared_buffer_route(Resources& resources, const SessionSetup& opening,
                                                int gpu, OtherMemory local);

/// The target's side.
std::unique_ptr<Transport> make_shared_buffer_target(Resources& resources);

}  // namespace gpuwire::detail
