#pragma once

// For the methods whose header fields the config names.

#include "config/method.h"
#include "packet/bit_field.h"
#include "protocols/rejections.h"

namespace gpuwire::detail {

inline constexpr RejectReason kWithoutFields{
    &ReorderCounters::malformed,
    "were malformed: without the bytes at offsets {0} to {1}, or with a field at or above its "
    "modulus. Check payload_byte_offset, trailer_bytes, bit_offset and offset_base"};
inline constexpr RejectReason kTimeTooLarge{
    &ReorderCounters::malformed,
    "were malformed: their value on the time axis is at or above its modulus. Check that axis"};

inline Bits to_bits(const BitField& field) {
  return {field.bit_offset, field.bit_width, field.byte_order == ByteOrder::little};
}

}  // namespace gpuwire::detail
