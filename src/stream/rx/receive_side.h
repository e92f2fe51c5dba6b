#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stream/plan/region_planner.h"
#include "stream/rx/chunk_input.h"
#include "stream/rx/chunk_writer.h"
#include "stream/rx/ring_input.h"
#include "stream/rx/rx_poller.h"

namespace gpuwire::detail {

/// The receiving side of one interface: its queues, its pollers, and the writers between them.
class ReceiveSide {
 public:
  ReceiveSide(std::size_t number, NetworkLink& link, bool taps, Diagnostics& diagnostics);
  ReceiveSide(const ReceiveSide&) = delete;
  ReceiveSide& operator=(const ReceiveSide&) = delete;

  /// Makes what runs match the interface's part of `plan`, at the start and after each change.
  /// If it throws, the queues and flows are as they were.
  void apply(Plan& plan, RegionPlanner& region_planner);

  /// The steps of stopping, in order.
  void stop_waiting();
  void stop();
  void join();

  /// Null unless that queue runs.
  Receiver* find(int queue) const;
  Receiver* tap() { return taps_ ? &tap_ : nullptr; }
  TimeSource time_source() const;

 private:
  struct Queue {
    Receiver* receiver = nullptr;
    std::shared_ptr<ChunkPool> bursts;
    std::optional<std::size_t> source;  ///< Its own poller, if it has one.
    std::vector<std::string> regions;
  };
  using Queues = std::map<int, Queue>;
  using Writers = std::map<const void*, std::shared_ptr<PacketWriter>>;  ///< By what they write to.

  /// How one source's packets reach a stage: one of the two inputs.
  struct StagePath {
    RingInput* ring = nullptr;
    ChunkInput* chunks = nullptr;
    int queue = 0;  ///< Where they are counted.
  };
  struct RunningStage {
    StageFeeder* feeder = nullptr;
    std::map<std::size_t, StagePath> by_source;
    StagePath from_others;
  };

  struct Source {
    std::unique_ptr<RxPoller> poller;
    Writers writers;
  };

  /// What one apply() works with.
  struct Change {
    Plan& plan;
    RegionPlanner& region_planner;
    const InterfaceConfig& interface;
    std::shared_ptr<const FlowTable> table;
    Queues queues;

    /// The queue that a source belongs to, or null.
    const QueueConfig* queue_of_source(std::size_t source) const;
  };

  Receiver& receiver_for(int queue);
  std::optional<std::size_t> find_source(const Change& change, const QueueConfig& queue);
  void add_stage(Change& change, const ReorderConfig& config);
  Duration timeout_of(const QueueConfig& queue) const;
  ChunkWriter::Spec burst_writer_spec(std::size_t source, const QueueConfig& config,
                                      const Queue& queue) const;
  std::shared_ptr<PacketWriter> make_stage_writer(const Change& change, std::size_t source,
                                                  const RunningStage& stage) const;
  RxPoller::Routing route(const Change& change, std::size_t source, Writers& writers);
  bool is_polled(const Change& change, std::size_t source) const;
  void start_workers(Change& change);
  void forget_removed(const Config& config);

  const std::size_t number_;
  NetworkLink& link_;
  const bool taps_;
  Diagnostics& diagnostics_;
  std::map<int, std::unique_ptr<Receiver>> receivers_;
  Receiver tap_;
  std::shared_ptr<ChunkPool> tap_chunks_;
  Queues queues_;
  std::map<int, std::vector<std::string>> removed_;  ///< The regions of queues with bursts left.
  PollerGroup group_;
  std::vector<Source> sources_;
  std::map<std::string, RunningStage> stages_;
};

}  // namespace gpuwire::detail
