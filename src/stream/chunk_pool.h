#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/index_queue.h"
#include "gpuwire/packet.h"
#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// A queue's packet memory, in chunks of one burst each. A chunk changes hands as a whole, so
/// there is no list of free packets to maintain, and one copy moves a burst to or from a GPU.
class ChunkPool {
 public:
  struct Spec {
    Placement placement;
    std::size_t chunks = 0;
    std::uint32_t capacity = 0;  ///< Packets in a chunk.
    std::size_t max_packet_size = 0;
  };

  /// What a burst tells of a packet besides its bytes.
  struct Label {
    std::optional<std::uint32_t> flow_id;
    std::uint16_t payload_offset = 0;
    std::uint16_t payload_size = 0;
  };

  struct Chunk {
    std::byte* data = nullptr;
    Packet* packets = nullptr;
    Label* labels = nullptr;
    std::uint32_t count = 0;
    std::size_t bytes = 0;

    std::span<const Packet> used() const { return {packets, count}; }
  };

  ChunkPool(const Spec& spec, Notes& notes);
  ChunkPool(const ChunkPool&) = delete;
  ChunkPool& operator=(const ChunkPool&) = delete;
  ~ChunkPool();

  const Spec& spec() const { return spec_; }
  std::size_t stride() const { return stride_; }
  Chunk& operator[](std::uint32_t chunk) { return entries_[chunk].chunk; }

  IndexQueue& free() { return free_; }
  IndexQueue& filled() { return filled_; }

  /// Whoever gets the chunk next must wait until `stream` has passed this point. Does nothing for
  /// memory that no GPU can use.
  void hold_for(std::uint32_t chunk, CudaStream stream);
  /// The event of the last hold_for(), or null once that is done.
  const GpuEvent* hold_of(std::uint32_t chunk);
  /// Empties a chunk and frees it, for when `stream` has passed this point.
  void release(std::uint32_t chunk, std::optional<CudaStream> stream = std::nullopt) noexcept;

 private:
  struct Entry {
    Chunk chunk;
    std::optional<GpuEvent> event;
    bool held = false;
  };

  Spec spec_;
  std::size_t stride_;
  Buffer data_;
  Buffer packets_;
  std::vector<Label> labels_;
  std::vector<Entry> entries_;
  IndexQueue free_;
  IndexQueue filled_;
};

}  // namespace gpuwire::detail
