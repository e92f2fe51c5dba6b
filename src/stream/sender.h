#pragma once

#include <atomic>
#include <memory>

#include "base/counter.h"
#include "engines/engine.h"
#include "gpuwire/burst.h"
#include "gpuwire/config.h"
#include "stream/chunk_pool.h"
#include "stream/pacer.h"

namespace gpuwire::detail {

/// One send queue and the body of its worker: paces bursts, applies offloads, and feeds the engine.
class Sender {
 public:
  Sender(const QueueConfig& config, std::shared_ptr<ChunkPool> chunks,
         std::unique_ptr<TxEngine> engine, Notes& notes);

  TxQueue& queue() { return queue_; }

  /// The thread's body.
  void run();
  /// Takes no more bursts; run() returns once those queued have left.
  void close();
  /// Makes run() count what is still queued as unsent.
  void abandon();

  std::optional<TxBurst> acquire(Duration timeout) noexcept;
  bool submit(TxBurst burst, std::optional<CudaStream> stream) noexcept;
  bool flush(TimePoint deadline);
  TxCounters counters() const;

 private:
  void send_chunk(std::uint32_t index);
  std::size_t send_slice(std::span<const Packet> packets);
  void stamp_source(std::span<const Packet> packets, std::byte* first, std::size_t stride) const;
  std::size_t send_from_device(std::span<const Packet> packets);

  TxQueue queue_;
  std::shared_ptr<ChunkPool> chunks_;
  std::unique_ptr<TxEngine> engine_;
  Notes& notes_;
  TxEngine::Traits traits_;
  bool stamps_source_;
  Pacer pacer_;
  std::size_t slice_packets_;

  // For packets in device memory.
  std::size_t staging_stride_ = 0;
  Buffer staging_;
  std::vector<Packet> staged_;
  std::optional<GpuStream> stream_;

  Counter packets_;
  Counter bytes_;
  Counter bursts_;
  Counter unsent_;
  std::atomic<std::uint64_t> submitted_{0};
  std::atomic<std::uint64_t> finished_{0};
  std::atomic<bool> abandoned_{false};
  Doorbell progress_;
  Doorbell alarm_;
};

}  // namespace gpuwire::detail
