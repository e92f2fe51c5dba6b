#pragma once

#include <memory>
#include <optional>

#include "engines/common/engine.h"
#include "memory/gpu_transfer.h"
#include "stream/chunk_pool.h"

namespace gpuwire::detail {

/// Lays packets into one segment of a chunk, whichever memory they and it are in.
class SegmentWriter {
 public:
  /// `source_gpu` is set if packets may be in device memory. A `busy` one stages in larger pieces.
  SegmentWriter(const ChunkPool::Segment& segment, std::size_t capacity,
                std::optional<int> source_gpu, bool busy);

  void start(std::byte* chunk);
  /// Where an engine may put the packets from `index` on.
  ReceiveSpace receive_space(std::size_t index);
  /// How many more packets of the greatest length fit behind the last.
  std::size_t room() const;
  // These return where the packet is, or will be after finish().
  std::byte* store(std::span<const std::byte> packet, std::size_t index);
  /// From device memory, but for its first bytes if `head` has those. That may be the longer.
  std::byte* fetch(std::span<const std::byte> packet, std::span<const std::byte> head,
                   std::size_t index);
  /// Call before the engine takes back the memory it lent.
  void finish_copies();
  /// Starts the last copy. Returns the stream that the chunk has to wait for, if any.
  GpuStream* finish();

 private:
  std::span<std::byte> window() const;
  void make_room();
  void upload();

  std::size_t stride_;
  std::size_t capacity_;
  bool staged_;  ///< The chunks are device memory, so packets gather in pinned pieces first.
  std::unique_ptr<GpuTransfer> transfer_;

  std::byte* chunk_ = nullptr;
  std::size_t cursor_ = 0;        ///< The end of the last packet, as an offset in the chunk.
  std::size_t window_start_ = 0;  ///< The offset in the chunk that window() stands for.
};

}  // namespace gpuwire::detail
