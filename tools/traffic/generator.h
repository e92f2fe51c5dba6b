#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "traffic/burst_writer.h"
#include "traffic/traffic.h"

namespace gpuwire::detail {

/// The order in which an impaired stream sends packet numbers. One seed gives one order.
class Schedule {
 public:
  explicit Schedule(const Impairment& impair);

  /// The next group of packets that are shuffled together, which may have lost them all.
  std::span<const std::uint64_t> next_group();

  std::uint64_t left_out() const { return left_out_; }
  std::uint64_t doubled() const { return doubled_; }

 private:
  Impairment impair_;
  Random random_;
  std::vector<std::uint64_t> group_;
  std::uint64_t next_ = 0;
  std::uint64_t left_out_ = 0;
  std::uint64_t doubled_ = 0;
};

/// Keeps one send queue supplied with a bench_tx section's packets.
class Generator {
 public:
  /// Both must outlive it.
  Generator(const Traffic& traffic, Stream& stream);

  /// The thread's body. After stop() it ends with a whole group, so that the end loses nothing.
  void run();
  void stop() { stopping_ = true; }

  const Traffic& traffic() const { return traffic_; }
  /// To read after run().
  const Schedule& schedule() const { return schedule_; }

 private:
  bool add(std::uint64_t number);
  void send();

  const Traffic& traffic_;
  std::atomic<bool> stopping_{false};
  BurstWriter writer_;
  Schedule schedule_;
  std::size_t burst_packets_;
  std::vector<const std::byte*> filled_;  ///< Bursts that hold the payloads of a period.
  bool repeats_ = false;                  ///< The present burst is one of those.
  double seconds_per_packet_ = 0;         ///< 0 if the queue is not paced.
  TimePoint start_;
  std::uint64_t queued_ = 0;
};

}  // namespace gpuwire::detail
