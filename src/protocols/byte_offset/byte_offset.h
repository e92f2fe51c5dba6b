#pragma once

// `byte_offset`, for headers that say where in one run of bytes their samples start.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_byte_offset_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_byte_offset_writer(const SentStream& stream);

}  // namespace gpuwire::detail
