#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "gpuwire/config.h"

namespace gpuwire {

/// Where one packet's samples belong.
struct PacketPlacement {
  /// All but `samples` are only counted, under that name.
  enum class Kind { samples, control, outside, malformed };

  Kind kind = Kind::samples;
  /// The packet's value on each of `method.axes`, time first. Their step, base and values turn
  /// these into a slot.
  std::array<AxisValue, 8> values{};
  std::uint32_t samples_offset = 0;  ///< In the packet.
  std::uint32_t samples_bytes = 0;
  std::uint32_t slot_offset = 0;  ///< Must be 0 unless the decoder has slot_bytes().

  bool operator==(const PacketPlacement&) const = default;
};

/// Reads a header that `method.axes` cannot describe. Set it as ReorderMethod::decoder. It runs on
/// the host, wherever the packets are, and may be called from several threads at once.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// The most bytes at a packet's start that decode() reads.
  virtual std::uint32_t header_bytes() const noexcept = 0;
  /// If several packets fill one slot, its sample bytes. The slot is present once all have come.
  virtual std::uint32_t slot_bytes() const noexcept { return 0; }

  /// The stage's offset_base says where a packet starts: set OffsetBase::udp_payload unless the
  /// packets are Ethernet frames without UDP. `header` is shorter than header_bytes() if the packet
  /// is. The stage checks the result against the packet and the slot.
  virtual PacketPlacement decode(std::span<const std::byte> header,
                                 std::uint32_t packet_bytes) const noexcept = 0;

  /// Override it to let a Sender send the stream. It writes the header that decode() turns into
  /// `place`, and returns true. `header` is header_bytes() of zeros, and the samples follow it.
  virtual bool encode(const PacketPlacement& /*place*/,
                      std::span<std::byte> /*header*/) const noexcept {
    return false;
  }
};

}  // namespace gpuwire
