#pragma once

// Reads a packet's counter and finds its samples. The host and kernels share this code.

#include <cstdint>

#include "gpuwire/packet.h"
#include "packet/bit_field.h"
#include "packet/frame.h"

namespace gpuwire {
struct ReorderConfig;
}

namespace gpuwire::detail {

/// A packet as the window sees it.
struct Arrival {
  std::uint64_t raw = 0;               ///< Its position modulo the counter's modulus.
  const std::byte* samples = nullptr;  ///< Null if it is malformed.
  std::uint32_t bytes = 0;
};

struct Layout {
  Bits sequence;
  Bits batch_number;  ///< Of width 0 where there is none.
  std::uint32_t samples_offset = 0;
  std::uint32_t first_byte = 0;  ///< The lowest offset that the fields and samples use.
  std::uint32_t end_byte = 0;  ///< The least length that holds the fields and reaches the samples.
  bool from_udp_payload = false;
  std::uint32_t slots = 0;
  std::uint64_t max_raw = 0;  ///< The modulus less one, since it may be 2^64.

  /// How far `to` is ahead of `from`, modulo the modulus.
  GPUWIRE_HD std::uint64_t ahead(std::uint64_t from, std::uint64_t to) const {
    return to >= from ? to - from : to + (max_raw - from) + 1;
  }

  GPUWIRE_HD Arrival locate(const Packet& packet) const {
    // Offset x of the config is packet.data[x + shift].
    std::int64_t shift = 0;
    std::int64_t end = packet.size;
    if (packet.framing == Framing::ethernet) {
      const Layers layers = parse_ethernet(packet.data, packet.size);
      if (layers.is_ip() || from_udp_payload || layers.ether_type == 0) {
        if (layers.payload_end == 0) return {};
        end = layers.payload_end;
      }
      if (from_udp_payload) shift = layers.payload;
    } else if (packet.framing != Framing::udp_payload) {
      return {};
    } else if (!from_udp_payload) {
      shift = -std::int64_t{kPlainHeaderBytes};
    }
    if (first_byte + shift < 0 || end_byte + shift > end) return {};

    std::uint64_t raw = sequence.read(packet.data + (sequence.first_byte() + shift));
    if (batch_number.width != 0) {
      const std::byte* field = packet.data + (batch_number.first_byte() + shift);
      raw = batch_number.read(field) * slots + raw % slots;
    }
    if (raw > max_raw) return {};
    const std::int64_t start = samples_offset + shift;
    return {raw, packet.data + start, static_cast<std::uint32_t>(end - start)};
  }
};

/// `config` must be valid. `num_bufs` is that of its output region, for cyclic_sequence.
Layout make_layout(const ReorderConfig& config, std::uint64_t num_bufs);

}  // namespace gpuwire::detail
