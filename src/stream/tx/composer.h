#pragma once

#include <vector>

#include "engines/common/engine.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {

/// Turns a send queue's buffers into the packets that its engine takes: it fetches them from a GPU,
/// joins their segments, and applies offloads and flows. With none of that to do, it copies
/// nothing.
class Composer {
 public:
  struct Ready {
    std::span<const Packet> packets;
    TxEngine::Dispatch dispatch;
    bool is_staged = false;  ///< They lie in staging(), rather than in their chunk.
  };

  Composer(const QueueConfig& config, const ChunkPool& pool, const TxEngine::Traits& traits);

  /// Whether packets in device memory always pass through the host.
  bool stages() const { return !traits_.device_header_bytes || segments_.size() > 1 || checksums_; }
  std::span<std::byte> staging() const { return staging_.as<std::byte>(); }
  /// Prepares some packets from `first` on. They are valid until the next call.
  Ready prepare(const ChunkPool::Chunk& chunk, std::size_t first, const FlowTable& flows);

 private:
  Ready lend_device(std::span<const Packet> packets);
  void gather(const ChunkPool::Chunk& chunk, std::size_t first, std::size_t count, std::byte* to,
              std::size_t stride);
  void stamp_source(std::byte* frame, std::size_t size) const;
  Packet finish(std::span<std::byte> frame, const FlowTable& flows) const;

  std::span<const ChunkPool::Segment> segments_;
  std::optional<int> gpu_;  ///< Set if any segment is device memory.
  TxEngine::Traits traits_;
  bool stamps_source_;
  bool checksums_;
  std::size_t stride_;
  Buffer staging_;
  std::vector<Packet> staged_;
  std::optional<GpuStream> stream_;
};

}  // namespace gpuwire::detail
