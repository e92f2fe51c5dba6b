#pragma once

// A source of packets of your own, such as a frame grabber or a vendor's NIC library. Give one to
// StreamOptions::sources, and it takes the place of an interface's engine.

#include <cstddef>
#include <cstdint>
#include <span>

#include "gpuwire/memory.h"
#include "gpuwire/packet.h"

namespace gpuwire {

/// One packet of a source. Its memory stays the source's, and must not change until release(). A
/// GPU reads the aligned 16 bytes around each of its ends.
struct SourcePacket {
  /// The packet in host memory; for a source in device memory, its first `header_bytes`.
  const std::byte* data = nullptr;
  const std::byte* body = nullptr;  ///< For a source in device memory, the rest of the packet.
  std::uint32_t size = 0;           ///< The bytes of the whole packet.
};

/// What a source's packets are, and where they lie.
struct SourceTraits {
  Framing framing = Framing::ethernet;
  /// Where the packets are. A GPU stage reads `host_pinned` and `device` memory in place.
  MemoryKind memory = MemoryKind::host;
  int gpu = 0;
  /// For `device`: how much of each packet is in pinned memory instead. It must cover the headers
  /// that flows and stages read. A stage whose method is `axes` or a counter copies nothing if its
  /// samples start at or after it. Packets for bursts are always copied.
  std::uint32_t header_bytes = 0;
  /// The most packets that the stream may hold at once. At least 256.
  std::size_t buffers = 0;
  /// The source can wait, so the stream waits for a slow application rather than drop packets.
  bool lossless = false;
};

/// The interface that a source implements. The stream shares its ownership, and calls it from one
/// thread at a time. An exception ends the stream, and becomes its error().
class PacketSource {
 public:
  virtual ~PacketSource() = default;

  /// Describes the source. The answer must not change.
  virtual SourceTraits traits() const = 0;
  /// Fills in the packets that have arrived, and returns how many. It must not wait.
  virtual std::size_t poll(std::span<SourcePacket> packets) = 0;
  /// The oldest `count` packets from poll() are no longer used, by the host or by the GPU. The last
  /// ones may be released only when the stream is destroyed, which is too late to throw.
  virtual void release(std::size_t count) noexcept = 0;
  /// Asked when poll() has returned nothing: whether no packet will come any more.
  virtual bool ended() const { return false; }
};

}  // namespace gpuwire
