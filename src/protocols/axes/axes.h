#pragma once

// `axes`, whose values are sums of bit fields.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_axes_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_axes_writer(const SentStream& stream);

}  // namespace gpuwire::detail
