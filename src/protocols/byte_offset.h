#pragma once

// Packets whose header says where in one run of bytes their samples start, as a DCA1000's does.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_byte_offset_protocol(const Protocol::Context& context);

}  // namespace gpuwire::detail
