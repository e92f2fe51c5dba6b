#pragma once

// `seq_packets_per_batch` and `seq_batch_number`, which place each packet by one counter.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_counter_protocol(const ProtocolContext& context);
std::uint32_t write_counter_header(const ReorderConfig& stage, std::uint32_t sample_bytes,
                                   std::uint64_t number, std::byte* to);

}  // namespace gpuwire::detail
