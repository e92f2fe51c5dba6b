#pragma once

// A `gpuwire::Decoder` of the application's own.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_decoder_protocol(const ProtocolContext& context);

}  // namespace gpuwire::detail
