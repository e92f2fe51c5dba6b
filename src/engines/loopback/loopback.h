#pragma once

#include <memory>

#include "engines/common/engine.h"

namespace gpuwire::detail {

/// An in-process wire from any number of send queues to one receiver. Senders wait for the
/// receiver, and frames are copied once, from the sender's region to the receiver's. Without a
/// receiver, what is sent vanishes.
class Wire;

/// `header_bytes` is how much of a frame the receiver's flows may read.
std::shared_ptr<Wire> make_wire(std::uint32_t header_bytes);

/// Receives from `in`, and sends on `out`, which may be the same.
std::unique_ptr<NetworkLink> make_loopback_link(std::shared_ptr<Wire> in, std::shared_ptr<Wire> out,
                                                const MacAddress& mac);

}  // namespace gpuwire::detail
