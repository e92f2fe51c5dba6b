#pragma once

#include "base/fifo.h"
#include "transfer/transports/rdma/send_queue.h"

namespace gpuwire::detail {

class RdmaChannel;

/// A chunk on its way.
struct RdmaChunk final : EventLoop::Job {
  class Owner {
   public:
    /// Its work requests have all completed.
    virtual void on_chunk_ended(RdmaChunk& chunk_job) = 0;
    /// Sends it again by another NIC, or fails it.
    virtual void on_channel_closed(RdmaChunk& chunk_job, TransferStatus status,
                                   const char* why) = 0;

   protected:
    ~Owner() = default;
  };

  void run() override;

  void heed_cancellation() {
    if (load.empty() || !work->is_cancelled()) return;
    load = {};
    is_cut_short = true;
  }

  Owner* owner = nullptr;
  unsigned turn = 0;  ///< Chooses its NIC and its channel.
  RdmaChannel* channel = nullptr;
  const RequestData* work = nullptr;
  UnpostedPieces load;
  std::uint64_t end = 0;  ///< The count of work requests after its last.
  bool is_cut_short = false;
  RdmaChunk* behind = nullptr;
};

/// An initiator's queue pair, on a worker. While the NIC has work, it polls for `spin` after the
/// last completion, and then sleeps until the next.
class RdmaChannel final : public EventLoop::Source {
 public:
  RdmaChannel(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint);

  /// Until start(), for the thread that connects it.
  ReliablePair& pair() { return queue_->pair(); }
  /// Before start(). Throws Error.
  void connect(const QpAddress& other);
  /// From any thread but its worker.
  static void start(const std::shared_ptr<RdmaChannel>& channel);
  /// From any thread.
  bool is_closed() const { return is_closed_.load(std::memory_order_relaxed); }

  // From its worker.
  void enqueue(RdmaChunk& chunk_job);
  /// Returns once the NIC does nothing more for it.
  void close(TransferStatus status, const char* why);

  EventLoop& worker;

 private:
  TimePoint service() override;
  /// Posts what it can, and ends the chunks that have completed. It may throw Error.
  void advance();

  const Duration spin_;
  const std::shared_ptr<const RdmaEndpoint> endpoint_;
  std::optional<SendQueue> queue_;  ///< Empty once closed.
  std::atomic<bool> is_closed_{false};
  TimePoint poll_until_;
  Fifo<RdmaChunk> waiting_;
  Fifo<RdmaChunk> posted_;
};

}  // namespace gpuwire::detail
