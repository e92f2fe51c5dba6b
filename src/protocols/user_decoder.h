#pragma once

#include "protocols/protocol.h"

namespace gpuwire::detail {

/// Runs the application's Decoder, and checks what it returns.
std::unique_ptr<Protocol> make_user_protocol(const Protocol::Context& context);

}  // namespace gpuwire::detail
