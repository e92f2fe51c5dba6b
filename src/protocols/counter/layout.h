#pragma once

// `seq_packets_per_batch` and `seq_batch_number`: reads a packet's counter and finds its samples.
// The host and kernels share this code.

#include <cstdint>

#include "base/export.h"
#include "packet/bit_field.h"
#include "protocols/datagram.h"

namespace gpuwire {
struct ReorderConfig;
}  // namespace gpuwire

namespace gpuwire::detail {

struct Located {
  std::uint64_t raw = 0;               ///< Its position modulo the counter's modulus.
  const std::byte* samples = nullptr;  ///< Null if it is malformed.
  std::uint32_t bytes = 0;
};

struct Layout {
  Bits sequence;
  Bits batch_number;  ///< Of width 0 where there is none.
  std::uint32_t samples_offset = 0;
  std::uint32_t trailer_bytes = 0;
  std::uint32_t first_byte = 0;  ///< The lowest offset that the fields and samples use.
  std::uint32_t end_byte = 0;  ///< The least length that holds the fields and reaches the samples.
  bool from_udp_payload = false;
  std::uint32_t slots = 0;
  std::uint64_t max_raw = 0;  ///< The modulus less one, since it may be 2^64.

  /// How far `to` is ahead of `from`, modulo the modulus.
  GPUWIRE_HD std::uint64_t ahead(std::uint64_t from, std::uint64_t to) const {
    return to >= from ? to - from : to + (max_raw - from) + 1;
  }

  GPUWIRE_HD Located locate(const Datagram& datagram) const {
    const std::uint32_t shift = datagram.first_offset;
    if (datagram.data == nullptr || first_byte < shift || end_byte - shift > datagram.size)
      return {};
    std::uint64_t raw = sequence.read(datagram.header + (sequence.first_byte() - shift));
    if (batch_number.width != 0) {
      const std::byte* field = datagram.header + (batch_number.first_byte() - shift);
      raw = batch_number.read(field) * slots + raw % slots;
    }
    if (raw > max_raw) return {};
    const std::uint32_t start = samples_offset - shift;
    return {raw, datagram.data + start, datagram.size - start - trailer_bytes};
  }

  GPUWIRE_HD Located locate(const Packet& packet) const {
    return locate(find_datagram(packet, from_udp_payload));
  }
};

/// `config` must be valid. `num_bufs` is that of its output region, for cyclic_sequence.
GPUWIRE_TOOLS_API Layout make_layout(const ReorderConfig& config, std::uint64_t num_bufs);

}  // namespace gpuwire::detail
