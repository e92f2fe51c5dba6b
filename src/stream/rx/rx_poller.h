#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "engines/common/engine.h"
#include "packet/mark_cache.h"
#include "packet/traffic_summary.h"
#include "stream/rx/direct_placement.h"
#include "stream/rx/loaned_buffers.h"
#include "stream/rx/receiver.h"

namespace gpuwire::detail {

/// What the pollers of one interface share. They end together, and the last ends the queues.
class PollerGroup {
 public:
  void add_poller();
  void add_receiver(Receiver& receiver);
  void add_stage(StageFeeder& stage);
  /// Tells each stage, once, that this interface has no more for it.
  void end_stages();
  /// The others go on only if this one's source has simply run out.
  void end_poller(bool stops_others = true);

  /// From now on, packets that find no buffer soon are dropped.
  std::atomic<bool> stops_waiting{false};
  /// Makes the pollers take in what has arrived, and end.
  std::atomic<bool> stopping{false};
  std::atomic<bool> any_matched{false};

 private:
  std::mutex mutex_;
  std::vector<Receiver*> receivers_;
  std::vector<StageFeeder*> stages_;
  std::size_t running_ = 0;
};

/// Receives from one engine, matches flows, and fills the writers that they lead to. A thread of
/// its own drives it, or the application does through a direct queue.
class RxPoller {
 public:
  /// All that a live change replaces.
  struct Routing {
    std::shared_ptr<const FlowTable> table;
    std::vector<std::shared_ptr<PacketWriter>> writers;
    std::vector<std::vector<PacketWriter*>>
        routes;                             ///< For each flow, the writer of each of its queues.
    PacketWriter* unmatched = nullptr;      ///< Null to turn those packets away.
    PacketWriter* receive_space = nullptr;  ///< The engine receives straight into it.
    bool has_one_writer = false;            ///< No other writer expects packets here.
    PacketWriter* tap = nullptr;
    std::unique_ptr<DirectPlacement> direct{};
    std::size_t longest = 0;
    Receiver* own_queue = nullptr;  ///< The queue whose worker this is, if any.
    QueueAccounts* unmatched_accounts = nullptr;
    QueueAccounts* lost = nullptr;  ///< Where the kernel's drops are counted.
  };

  struct Worker {
    std::string name;
    std::optional<int> core;
    bool operator==(const Worker&) const = default;
  };

  RxPoller(std::string interface, std::unique_ptr<RxEngine> engine, PollerGroup& group,
           Diagnostics& diagnostics);

  const RxEngine::Traits& traits() const { return traits_; }

  LoanedBuffers& loans() { return loans_; }
  RxEngine& engine() { return *engine_; }
  const PollerStatus& status() const { return status_; }
  /// For a stage that runs on this poller's thread, while it waits for an output buffer.
  StageBacklog::State poll_for_waiting_stage();

  // For the thread that changes or stops the stream.

  /// Takes effect between two packets. Writers that are left out are flushed.
  void reroute(Routing routing);
  /// Starts, replaces or with nothing ends its thread.
  void set_worker(const std::optional<Worker>& worker);
  bool is_routed() const { return routing_.table != nullptr; }
  bool has_worker() const { return worker_.has_value(); }
  void interrupt() { engine_->interrupt(); }
  /// Ends it without another look at the engine, if no thread could be started for it.
  void end_unattended();
  void join();

  /// Takes in what has arrived, unless another thread is doing so.
  void poll() noexcept;

 private:
  void run(const std::stop_token& stop, bool spins);
  /// Needs step_mutex_, which it gives up if the poller ends. Returns whether it goes on.
  bool take_step(std::unique_lock<std::mutex>& turn, TimePoint deadline, bool polled);
  void step(TimePoint deadline, bool polled);
  /// The part of a step that passes packets to the writers. Returns false if the input has ended.
  bool take_in(TimePoint deadline, bool polled);
  /// Lets a live change take the lock, which the calling thread holds.
  void admit_change();
  void note_progress(TimePoint step_start, bool caught_up);
  void note_flushes();
  void receive(TimePoint deadline);
  std::size_t steer(std::span<const PacketView> views);
  PacketView decapsulate(const PacketView& view, const FlowTable::Rule& rule);
  bool must_wait(PacketWriter& writer);
  void wait_for_room(TimePoint deadline);
  void drop_backlog();
  void count_lost();
  void finish();
  void review(bool is_final);

  const std::string interface_;
  const std::unique_ptr<RxEngine> engine_;
  const RxEngine::Traits traits_;
  LoanedBuffers loans_;
  PollerGroup& group_;
  Diagnostics& diagnostics_;

  /// The poller's thread holds this between steps, and unlocks it only when change_waiting_ is set.
  std::mutex step_mutex_;
  std::atomic<bool> change_waiting_{false};
  Routing routing_;
  MarkCache marks_;
  std::vector<std::shared_ptr<PacketWriter>>
      retired_;  ///< Pending packets may lie in their memory.

  Received pending_;
  PacketWriter* stalled_ = nullptr;  ///< The writer that the next packet waits for.
  TimePoint now_;
  std::int64_t arrival_ns_ = 0;
  TimePoint last_packet_;
  TimePoint read_until_;  ///< Every packet that arrived before this has been read.
  PollerStatus status_;
  /// A value of read_until_, and when it was taken. It waits for the chunks that were open then.
  std::pair<TimePoint, TimePoint> flushing_;
  TimePoint behind_since_;
  Duration time_behind_{};  ///< Spent reading since then, without catching up.
  TimePoint wake_;
  TimePoint next_drop_check_;
  TimePoint next_review_;
  TimePoint unmatched_since_ = kNever;
  TimePoint give_up_ = kNever;
  Duration grace_;  ///< Time left for waiting once the group is impatient.
  bool ended_ = false;
  std::uint64_t no_buffer_drops_ = 0;
  std::uint64_t checksum_drops_ = 0;

  PacketView inner_;  ///< Of the packet in hand, if its flow takes headers off.
  std::vector<std::byte> scratch_;
  std::optional<GpuStream> fetching_;
  TrafficSummary traffic_summary_;
  bool matched_ = false;
  std::uint32_t oversize_bytes_ = 0;

  std::optional<Worker> worker_;
  std::jthread thread_;
};

}  // namespace gpuwire::detail
