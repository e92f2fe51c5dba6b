#pragma once

// `byte_offset`, for headers that say where in one run of bytes their samples start.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_byte_offset_protocol(const ProtocolContext& context);
std::uint32_t write_byte_offset_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                       std::uint64_t number, std::byte* to);

}  // namespace gpuwire::detail
