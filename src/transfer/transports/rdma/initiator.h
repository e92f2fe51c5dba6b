#pragma once

#include "transfer/transports/rdma/protocol.h"

namespace gpuwire::detail {

/// How the NIC reaches a region, given its key, which is of nothing if it is staged.
RemoteKey::Reach reach_of(const Region& region, const MemoryKey& key);

/// `key` is the local region's, and outlasts the route.
std::unique_ptr<Route> open_rdma_route(Resources& resources,
                                       const std::shared_ptr<const RdmaEndpoint>& endpoint,
                                       const MemoryKey& key, const RemoteKey& remote,
                                       const RemoteOrdering& ordering, const SessionSetup& opening);

}  // namespace gpuwire::detail
