#pragma once

// A `gpuwire::Decoder` of the application's own.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_decoder_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_decoder_writer(const SentStream& stream);

}  // namespace gpuwire::detail
