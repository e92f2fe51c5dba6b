#pragma once

// `axes`, whose values are sums of bit fields.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_axes_protocol(const ProtocolContext& context);
std::uint32_t write_axes_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                std::uint64_t number, std::byte* to);

}  // namespace gpuwire::detail
