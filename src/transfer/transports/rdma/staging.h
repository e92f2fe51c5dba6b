#pragma once

// For GPU memory that the NIC cannot reach. Each queue pair moves one pinned slot's worth at a
// time, so copies and the wire overlap only between queue pairs.

#include "transfer/transports/rdma/channel.h"

namespace gpuwire::detail {

/// For one session, of which either side or both may be staged.
std::shared_ptr<RdmaChannel> make_staged_channel(Resources& resources,
                                                 std::shared_ptr<const RdmaEndpoint> endpoint,
                                                 const SessionSetup& opening, bool stages_local,
                                                 bool stages_remote);

/// The target's end of such a channel, if its side is staged. It fills in the slot of `told`.
std::shared_ptr<QueuePairPoller> make_relay(Resources& resources,
                                            std::shared_ptr<const RdmaEndpoint> endpoint,
                                            const SetupMessage& setup_message,
                                            const QpAddress& other, RemotePair& told);

}  // namespace gpuwire::detail
