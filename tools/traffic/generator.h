#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "gpuwire/sender.h"
#include "send/burst_writer.h"
#include "send/schedule.h"
#include "traffic/traffic.h"

namespace gpuwire::detail {

/// Keeps one send queue supplied with a bench_tx section's packets.
class Generator {
 public:
  /// The first two must outlive it. `config` is the whole config, receiving side included.
  Generator(const Traffic& traffic, Stream& stream, const Config& config);

  /// The thread's body. After stop() it ends with a whole group, so that the end loses nothing.
  void run();
  void stop() { stopping_ = true; }

  const Traffic& traffic() const { return traffic_; }
  // To read after run().
  std::uint64_t left_out() const {
    return sender_ ? sender_->counters().lost : schedule_.left_out();
  }
  std::uint64_t doubled() const {
    return sender_ ? sender_->counters().duplicated : schedule_.doubled();
  }

 private:
  void send_batches();
  bool add(std::uint64_t number);
  void send();

  const Traffic& traffic_;
  std::atomic<bool> stopping_{false};
  BurstWriter writer_;
  std::optional<Sender> sender_;  ///< For a stage with another method than a counter.
  Schedule schedule_;
  std::size_t burst_packets_;
  std::vector<const std::byte*> filled_;  ///< Bursts that hold the payloads of a period.
  bool repeats_ = false;                  ///< The present burst is one of those.
  double seconds_per_packet_ = 0;         ///< 0 if the queue is not paced.
  TimePoint start_;
  std::uint64_t queued_ = 0;
  std::vector<std::byte> batch_;  ///< What `sender_` sends again and again.
  std::vector<std::int64_t> batch_shape_;
};

}  // namespace gpuwire::detail
