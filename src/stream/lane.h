#pragma once

#include <memory>
#include <optional>

#include "base/counter.h"
#include "engines/engine.h"
#include "stream/chunk_pool.h"
#include "stream/gpu_transfer.h"

namespace gpuwire::detail {

/// What one receive queue has taken in and turned away. Its port's thread writes them.
struct QueueAccounts {
  Counter packets;
  Counter bytes;
  Counter bursts;
  Counter kernel;
  Counter unmatched;
  Counter oversize;
  Counter no_buffer;
};

/// Fills chunks for one consumer of a queue: the application's bursts, or one reorder stage.
/// One thread uses it.
class Lane {
 public:
  struct Spec {
    std::shared_ptr<ChunkPool> pool;
    QueueAccounts* accounts = nullptr;
    std::optional<Duration> linger;  ///< How long a partial chunk waits for more packets.
    bool feeds_stage = false;
    Doorbell* consumer = nullptr;  ///< Rung for each chunk, if not null.
    std::optional<int> source_gpu;
  };

  explicit Lane(const Spec& spec);

  const Spec& spec() const { return spec_; }

  /// Makes sure that there is room for a packet. False if no chunk is free by the deadline.
  bool open(TimePoint deadline) { return chunk_ != nullptr || open_chunk(deadline); }
  /// Where an engine may put the next packets. Needs open().
  Landing landing();
  /// Needs open(), and a packet that fits the pool's buffers.
  void append(const PacketView& view, std::optional<std::uint32_t> flow_id, TimePoint now);
  /// Call before the engine takes back the memory it lent.
  void finish_copies();

  /// When the partial chunk should be flushed.
  TimePoint deadline() const { return deadline_; }
  void flush();
  void close() { pool_.filled().close(); }
  /// Its consumer has failed, and will free no more chunks.
  bool abandoned() const { return pool_.free().closed(); }

 private:
  bool open_chunk(TimePoint deadline);
  std::span<std::byte> window() const;
  void make_room();
  void ship();
  std::size_t store(const Packet& packet);

  Spec spec_;
  ChunkPool& pool_;
  bool staged_;  ///< The chunks are device memory, so packets gather in pinned pieces first.
  std::optional<int> gpu_;
  std::unique_ptr<GpuTransfer> transfer_;

  std::optional<std::uint32_t> index_;
  ChunkPool::Chunk* chunk_ = nullptr;  ///< Null while index_ is empty or still in a GPU's use.
  std::size_t cursor_ = 0;             ///< The end of the last packet, as an offset in the chunk.
  std::size_t window_start_ = 0;       ///< The offset in the chunk that window() stands for.
  TimePoint deadline_ = kNever;
};

}  // namespace gpuwire::detail
