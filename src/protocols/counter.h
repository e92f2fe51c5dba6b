#pragma once

#include "protocols/layout.h"
#include "protocols/protocol.h"

namespace gpuwire::detail {

inline constexpr RejectReason kWithoutFields{
    &ReorderCounters::malformed,
    "were malformed: without the bytes at offsets {0} to {1}, or with a field at or above its "
    "modulus. Check payload_byte_offset, trailer_bytes, bit_offset and offset_base"};

/// `seq_packets_per_batch` and `seq_batch_number`.
std::unique_ptr<Protocol> make_counter_protocol(const Protocol::Context& context,
                                                const Layout& layout);

}  // namespace gpuwire::detail
