#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>

#include "base/published.h"
#include "stream/tx/bursts_in_flight.h"
#include "stream/tx/composer.h"
#include "stream/tx/pacer.h"

namespace gpuwire::detail {

/// A running send queue: it times bursts and feeds the engine, on a thread of its own or, for a
/// direct queue, on the application's.
class Transmitter {
 public:
  Transmitter(const std::string& interface, const QueueConfig& config,
              std::shared_ptr<ChunkPool> chunks, std::unique_ptr<TxEngine> engine,
              TxAccounts& accounts, Diagnostics& diagnostics);

  const Composer& composer() const { return composer_; }
  /// Applies from the next burst on.
  void set_flows(std::shared_ptr<const FlowTable> flows) { flows_.set(std::move(flows)); }
  void start(const std::string& thread_name);
  /// Takes no more bursts.
  void close();
  /// After close(): sends what is queued while packets keep leaving, until the deadline at the
  /// latest. It counts the rest as unsent, and ends the thread.
  void finish(TimePoint deadline);

  std::optional<TxBurst> acquire(Duration timeout) noexcept;
  bool submit(TxBurst burst, std::optional<CudaStream> stream) noexcept;
  bool flush(TimePoint deadline);

 private:
  void run();
  void abandon();
  void fail(const std::exception& exception);
  std::optional<std::uint32_t> next_burst();
  void process(std::uint32_t index);
  void send_chunk(std::uint32_t index);
  bool send_ready(std::uint32_t index, std::size_t first, const Composer::Ready& ready);
  bool may_keep(std::uint32_t index) const;
  void reap(const TxEngine::Dispatch& dispatch = {}, bool waits = false);
  /// Waits until the engine has said what became of every packet, if it says so at all.
  void drain(const TxEngine::Dispatch& dispatch = {});
  bool reaps_sent() const { return traits_.completion == TxEngine::Completion::on_reap; }
  /// Sleeps until `spin` before that time. Returns false once abandoned.
  bool wait_for_time(std::int64_t time_ns, Duration spin);
  /// The same for packets of a chunk that keeps its gaps.
  bool wait_for_turn(std::int64_t time_ns);
  /// Returns whether everything has left.
  bool send_backlog(TimePoint deadline);
  void review(bool is_final);

  const std::string name_;  ///< For warnings.
  const bool direct_;
  const std::optional<int> core_;
  std::shared_ptr<ChunkPool> chunks_;
  std::unique_ptr<TxEngine> engine_;
  TxAccounts& accounts_;
  Diagnostics& diagnostics_;
  const TxEngine::Traits traits_;
  BurstsInFlight in_flight_;
  Composer composer_;
  Published<const FlowTable> flows_;
  Pacer pacer_;
  std::size_t header_bytes_;            ///< What the engine adds to each packet.
  RemoteAccess remote_;                 ///< Of the next packet.
  std::vector<std::int64_t> times_ns_;  ///< For a NIC that schedules.

  std::int64_t last_turn_ns_ = 0;       ///< Of the last wait_for_turn().
  std::int64_t last_departure_ns_ = 0;  ///< When that returned.

  std::mutex direct_turn_;
  bool finished_ = false;
  TimePoint next_review_;
  std::uint64_t unsent_at_review_ = 0;
  std::atomic<std::uint64_t> submitted_{0};
  std::atomic<bool> abandoned_{false};
  Notifier alarm_;
  std::jthread thread_;
};

}  // namespace gpuwire::detail
