#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "gpuwire/burst.h"
#include "stream/lane.h"
#include "stream/stage_feeder.h"

namespace gpuwire::detail {

/// The consuming end of one receive queue: its bursts, its reorder stages and its accounts.
class Receiver {
 public:
  Receiver() : queue_(*this) {}

  // Set-up.
  void set_bursts(std::shared_ptr<ChunkPool> chunks) { bursts_ = std::move(chunks); }
  void add_stage(std::unique_ptr<StageFeeder> stage) { stages_.push_back(std::move(stage)); }

  RxQueue& queue() { return queue_; }
  QueueAccounts& accounts() { return accounts_; }
  Doorbell& doorbell() { return doorbell_; }
  const std::vector<std::unique_ptr<StageFeeder>>& stages() const { return stages_; }

  // The queue's worker.

  /// As StageFeeder::service, for every stage.
  TimePoint service(TimePoint caught_up);
  /// The thread's body, for a queue whose packets another queue's worker receives.
  void run(Notes& notes);
  /// The port has closed this queue's lanes.
  void end_input();
  void finish(Notes& notes);

  // The application.
  std::optional<Burst> next(Duration timeout, std::optional<CudaStream> stream) noexcept;
  bool ended() const;

 private:
  RxQueue queue_;
  QueueAccounts accounts_;
  std::shared_ptr<ChunkPool> bursts_;  ///< Null if no packet can reach a burst.
  std::vector<std::unique_ptr<StageFeeder>> stages_;
  Doorbell doorbell_;
  std::atomic<bool> input_ended_{false};
  Doorbell ended_bell_;
};

}  // namespace gpuwire::detail
