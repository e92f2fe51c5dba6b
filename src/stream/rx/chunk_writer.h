#pragma once

#include <memory>
#include <optional>

#include "stream/rx/loaned_buffers.h"
#include "stream/rx/packet_writer.h"
#include "stream/rx/segment_writer.h"

namespace gpuwire::detail {

/// Writes one poller's packets into the chunks of one consumer: the application's bursts, a reorder
/// stage, or the tap. The writers of other pollers may fill chunks of the same pool.
class ChunkWriter final : public PacketWriter {
 public:
  struct Spec {
    std::shared_ptr<ChunkPool> pool;
    QueueAccounts* accounts = nullptr;
    std::optional<Duration> linger;  ///< How long a partial chunk waits for more packets.
    bool feeds_stage = false;
    bool is_secondary = false;
    Notifier* consumer = nullptr;  ///< Notified of each chunk, if not null.
    std::optional<int> source_gpu;
    LoanedBuffers* loans = nullptr;  ///< Null to copy every packet.
  };

  explicit ChunkWriter(const Spec& spec);
  ~ChunkWriter() override;

  bool open(TimePoint deadline) override {
    return (chunk_ != nullptr || open_chunk(deadline)) &&
           (!is_in_place_ || spec_.loans->available() != 0 || await_loans(deadline));
  }
  ReceiveSpace receive_space() override;
  std::size_t room() const override {
    if (is_dense_) {
      return std::min<std::size_t>(pool_.spec().dense_capacity - chunk_->count,
                                   segment_writers_[0].room());
    }
    const std::size_t places = pool_.spec().capacity - chunk_->count;
    return is_in_place_ ? std::min(places, spec_.loans->available()) : places;
  }
  void append(std::span<const PacketView> views, const FlowTable::Rule* rule, TimePoint now,
              std::int64_t arrival_ns) override;
  void end_poll() override;

  TimePoint deadline() const override { return deadline_; }
  TimePoint filling_since() const override {
    return deadline_ == kNever ? kNever : first_packet_at_;
  }
  void flush() override;
  void on_deadline(TimePoint now) override;
  bool abandoned() const override { return pool_.free().closed(); }

 private:
  /// Whether chunks are piling up for a stage. The open one is then filled before it is passed on,
  /// so that the region holds as many packets as it has bytes for.
  bool is_stage_behind() const;
  bool open_chunk(TimePoint deadline);
  bool await_loans(TimePoint deadline);
  void note_times(std::span<const PacketView> views, TimePoint now, std::int64_t arrival_ns);
  void refer_to(std::span<const PacketView> views);
  void store_segment(std::span<const PacketView> views, std::size_t segment, std::size_t skipped);

  Spec spec_;
  ChunkPool& pool_;
  std::vector<SegmentWriter> segment_writers_;  ///< For each segment.
  const bool is_in_place_;                      ///< Every packet stays in the engine's buffer.
  const bool borrows_;                          ///< Otherwise, as many do as the engine can spare.
  std::optional<GpuStream> joining_;
  std::uint32_t joins_ = 0;  ///< Of the open chunk.
  std::size_t copied_ = 0;
  bool has_looked_for_loans_ = false;  ///< In this poll.
  LoanedBuffers::List borrowed_;       ///< By the open chunk.
  std::optional<std::uint32_t> index_;
  ChunkPool::Chunk* chunk_ = nullptr;  ///< Null while index_ is empty or still in a GPU's use.
  TimePoint deadline_ = kNever;
  TimePoint first_packet_at_;
  bool is_dense_ = false;  ///< The open chunk takes packets for as long as it has bytes for them.
  std::size_t last_packet_bytes_ = 0;
  bool lends_ = false;
};

}  // namespace gpuwire::detail
