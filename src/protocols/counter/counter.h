#pragma once

// `seq_packets_per_batch` and `seq_batch_number`, which place each packet by one counter.

#include "protocols/protocol.h"

namespace gpuwire::detail {

std::unique_ptr<Protocol> make_counter_protocol(const ProtocolContext& context);
std::unique_ptr<HeaderWriter> make_counter_writer(const SentStream& stream);

}  // namespace gpuwire::detail
