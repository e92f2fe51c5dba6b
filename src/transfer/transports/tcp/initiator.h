#pragma once

#include "transfer/transports/tcp/payload.h"

namespace gpuwire::detail {

/// What moves the data of one channel.
struct ChannelPayloads {
  std::shared_ptr<Payload> outgoing;
  std::shared_ptr<Payload> incoming;
};
using MakeChannelPayloads = std::function<ChannelPayloads(const Handshake::Words& answer)>;

/// Connects channels, unless the session's connection has some under this key.
std::unique_ptr<Route> open_channels(Resources& resources, const SessionSetup& opening,
                                     const std::string& key,
                                     const MakeChannelPayloads& make_payloads);

/// Its channels carry the data in their sockets.
std::unique_ptr<Route> open_tcp_route(Resources& resources, const SessionSetup& opening);

}  // namespace gpuwire::detail
