#pragma once

#include "engines/common/engine.h"
#include "gpuwire/packet_source.h"

namespace gpuwire::detail {

/// An interface whose packets come from the application's sources, one for each receive queue.
std::unique_ptr<NetworkLink> make_user_link(const InterfaceConfig& interface,
                                            std::vector<std::shared_ptr<PacketSource>> sources);

}  // namespace gpuwire::detail
