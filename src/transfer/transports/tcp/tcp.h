#pragma once

#include "transfer/transports/tcp/payload.h"

namespace gpuwire::detail {

/// Any network and any memory: parallel connections, with the target's workers doing its part.
std::unique_ptr<Transport> make_tcp(Resources& resources);

/// Makes what moves a new channel's data, for regions in the same memory as `like`, whose GPU is
/// current. It may set the first two words of the channel's handshake.
using MakeTargetPayload =
    std::function<std::unique_ptr<Payload>(const Region& like, Handshake::Words& answer)>;

/// The target's side of channels whose data takes another way than their sockets.
std::unique_ptr<Transport> make_channel_target(Resources& resources,
                                               MakeTargetPayload make_payload);

}  // namespace gpuwire::detail
