#pragma once

#include <memory>
#include <optional>

#include "base/counter.h"
#include "stream/rx/loaned_buffers.h"
#include "stream/rx/segment_writer.h"

namespace gpuwire::detail {

/// The packets that one receive queue has accepted and dropped. Its interface's pollers update
/// these.
struct QueueAccounts {
  SharedCounter packets;
  SharedCounter bytes;
  SharedCounter bursts;
  SharedCounter kernel;
  SharedCounter unmatched;
  SharedCounter oversize;
  SharedCounter no_buffer;
};

/// Writes one poller's packets into the chunks of one consumer: the application's bursts, a reorder
/// stage, or the tap. The writers of other pollers may fill chunks of the same pool.
class ChunkWriter {
 public:
  struct Spec {
    std::shared_ptr<ChunkPool> pool;
    QueueAccounts* accounts = nullptr;
    std::optional<Duration> linger;  ///< How long a partial chunk waits for more packets.
    bool feeds_stage = false;
    bool is_secondary = false;     ///< The queue's packets are meant to arrive at another poller.
    Notifier* consumer = nullptr;  ///< Notified of each chunk, if not null.
    std::optional<int> source_gpu;
    LoanedBuffers* loans = nullptr;  ///< Null to copy every packet.
  };

  explicit ChunkWriter(const Spec& spec);
  ChunkWriter(const ChunkWriter&) = delete;
  ChunkWriter& operator=(const ChunkWriter&) = delete;
  ~ChunkWriter();

  const Spec& spec() const { return spec_; }

  /// Makes sure that there is room for a packet. False if no chunk is free by the deadline.
  bool open(TimePoint deadline) { return chunk_ != nullptr || open_chunk(deadline); }
  /// Where an engine may put the next packets, until finish_copies(). Needs open(). Not for a
  /// secondary writer.
  ReceiveSpace receive_space();
  /// How many more packets the chunk takes. Needs open().
  std::size_t room() const { return pool_.spec().capacity - chunk_->count; }
  /// Needs room(), and packets that fit the pool's buffers. One with no timestamp gets
  /// `arrival_ns`. `rule` is null if they matched no flow.
  void append(std::span<const PacketView> views, const FlowTable::Rule* rule, TimePoint now,
              std::int64_t arrival_ns);
  /// Call when all that the engine returned has been appended, before it takes its memory back.
  void finish_copies();

  /// When the partial chunk should be flushed.
  TimePoint deadline() const { return deadline_; }
  /// When it got its first packet; kNever if it has none, or no deadline.
  TimePoint filling_since() const {
    return deadline_ == kNever ? kNever : deadline_ - *spec_.linger;
  }
  void flush();
  /// Its consumer has failed, and will free no more chunks.
  bool abandoned() const { return pool_.free().closed(); }

 private:
  bool open_chunk(TimePoint deadline);
  void store_segment(std::span<const PacketView> views, std::size_t segment, std::size_t skipped);

  Spec spec_;
  ChunkPool& pool_;
  std::vector<SegmentWriter> segment_writers_;  ///< For each segment.
  const bool borrows_;
  LoanedBuffers::List borrowed_;  ///< By the open chunk.
  std::optional<std::uint32_t> index_;
  ChunkPool::Chunk* chunk_ = nullptr;  ///< Null while index_ is empty or still in a GPU's use.
  TimePoint deadline_ = kNever;
  bool lends_ = false;
};

}  // namespace gpuwire::detail
