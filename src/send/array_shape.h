#pragma once

#include "gpuwire/selection.h"
#include "protocols/header_writer.h"
#include "send/encoding.h"

namespace gpuwire::detail {

/// How an array is cut into a stream's messages. Each half of a complex sample counts as a value.
struct ArrayShape {
  Element element = Element::uint8;
  std::uint64_t rows = 0;  ///< Time indices.
  std::uint64_t message_values = 0;
};

/// The sizes that a packet may have, for a stream that leaves them to its first array.
struct PacketSizes {
  std::uint32_t most = 0;  ///< Bytes of samples.
  std::uint32_t granule = 1;
};

/// Throws an Error with both shapes unless the array is the stream's.
ArrayShape shape_of_array(const Tensor& array, const SentStream& stream, const PacketSizes& sizes);

}  // namespace gpuwire::detail
