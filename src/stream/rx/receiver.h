#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/fork.h"
#include "base/published.h"
#include "gpuwire/burst.h"
#include "stream/chunk_pool.h"
#include "stream/rx/packet_writer.h"
#include "stream/rx/stage_feeder.h"

namespace gpuwire::detail {

class RxPoller;

/// The consuming end of one receive queue: its bursts, its reorder stages and its accounts. It
/// outlasts the queue's removal, since the application may still refer to it.
class Receiver : public ProcessStamp {
 public:
  Receiver() : queue_(*this) {}

  // Set-up and changes.
  void add_stage(std::unique_ptr<StageFeeder> stage) { stages_.push_back(std::move(stage)); }
  /// `bursts` is null if no packet can reach a burst. `polled` is the poller that next() drives.
  void start(std::shared_ptr<ChunkPool> bursts, RxPoller* polled);
  /// Frees the memory of a queue that has ended.
  void forget_bursts() { bursts_.set(nullptr); }

  RxQueue& queue() { return queue_; }
  QueueAccounts& accounts() { return accounts_; }
  const std::vector<std::unique_ptr<StageFeeder>>& stages() const { return stages_; }

  // The queue's worker.

  /// As StageFeeder::service and StageFeeder::run, for the stages with no thread of their own.
  TimePoint service();
  void finish_stages();
  /// Every writer to this queue has been flushed for the last time.
  void end_input();

  // The application.
  std::optional<Burst> next(Duration timeout, std::optional<CudaStream> stream) noexcept;
  bool ended() const;

 private:
  std::optional<std::uint32_t> await_chunk(ChunkPool& bursts, TimePoint deadline);

  RxQueue queue_;
  QueueAccounts accounts_;
  Published<ChunkPool> bursts_;
  std::atomic<RxPoller*> polled_{nullptr};
  std::vector<std::unique_ptr<StageFeeder>> stages_;
  std::atomic<bool> input_ended_{false};
  Notifier changed_;
};

}  // namespace gpuwire::detail
