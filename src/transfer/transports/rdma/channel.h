#pragma once

#include "base/fifo.h"
#include "transfer/chunks.h"
#include "transfer/transports/rdma/send_queue.h"

namespace gpuwire::detail {

/// A queue pair on a worker. While the NIC has work, it polls for `spin` after the last completion,
/// and then sleeps until the next.
class QueuePairPoller : public EventLoop::Source {
 public:
  QueuePairPoller(Resources& resources, std::shared_ptr<const RdmaEndpoint> endpoint);

  /// Until start(), for the thread that connects it.
  ReliablePair& pair() { return queue_->pair(); }
  // From any thread but its worker.
  static void start(const std::shared_ptr<QueuePairPoller>& end);
  /// Returns once neither the NIC nor a GPU does anything more for it.
  void stop();
  /// The same, from its worker.
  void close(TransferStatus status, const char* why);

  EventLoop& worker;

 protected:
  enum class Awaits { nothing, nic, gpu };

  /// Posts what it can. It may throw Error.
  virtual Awaits advance() = 0;
  /// It may call close().
  virtual void on_message(const ibv_wc& /*message*/) {}
  /// The queue pair has been destroyed.
  virtual void on_closed(TransferStatus status, const char* why) = 0;
  /// Has advance() called soon.
  void wake();

  Resources& resources_;
  const std::shared_ptr<const RdmaEndpoint> endpoint_;
  std::optional<SendQueue> queue_;  ///< Empty once closed.

 private:
  TimePoint service() override;

  TimePoint poll_until_;
};

class RdmaChannel;

/// A chunk on its way.
struct RdmaChunk final : EventLoop::Job {
  class Owner {
   public:
    /// Sends it again by another NIC, or fails it.
    virtual void on_channel_closed(RdmaChunk& chunk_job, TransferStatus status,
                                   const char* why) = 0;

   protected:
    ~Owner() = default;
  };

  void run() override;

  void heed_cancellation() {
    if (load.empty() || !chunks->is_cancelled()) return;
    load = {};
    is_cut_short = true;
  }

  void complete() const {
    chunks->complete(is_cut_short ? TransferStatus::cancelled : TransferStatus::done);
  }

  Owner* owner = nullptr;
  unsigned turn = 0;  ///< Chooses its NIC and its channel.
  RdmaChannel* channel = nullptr;
  Chunks* chunks = nullptr;
  UnpostedPieces load;
  std::uint64_t end = 0;  ///< The count of work requests after its last.
  bool is_cut_short = false;
  RdmaChunk* behind = nullptr;
};

/// An initiator's queue pair, between memories that the NICs reach by themselves.
class RdmaChannel : public QueuePairPoller {
 public:
  using QueuePairPoller::QueuePairPoller;

  /// Before start(). Throws Error.
  virtual void connect(const RemotePair& other);
  void enqueue(RdmaChunk& chunk_job);
  /// From any thread.
  bool is_closed() const { return is_closed_.load(std::memory_order_relaxed); }

 protected:
  Awaits advance() override;
  void on_closed(TransferStatus status, const char* why) override;

  Fifo<RdmaChunk> waiting_;

 private:
  std::atomic<bool> is_closed_{false};
  Fifo<RdmaChunk> posted_;
};

}  // namespace gpuwire::detail
