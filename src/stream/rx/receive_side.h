#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stream/rx/chunk_writer.h"
#include "stream/rx/stage_wiring.h"

namespace gpuwire::detail {

/// The receiving side of one interface: its queues, its pollers, and the writers between them.
class ReceiveSide {
 public:
  ReceiveSide(std::size_t number, NetworkLink& link, bool taps, Diagnostics& diagnostics);
  ReceiveSide(const ReceiveSide&) = delete;
  ReceiveSide& operator=(const ReceiveSide&) = delete;

  // These steps make what runs match the interface's part of `plan`, at the start and after each
  // change. Every interface takes one before any takes the next, since several may feed one stage.
  // If one throws, the queues and flows are as they were.
  void open_queues(Plan& plan, RegionPlanner& region_planner);
  void add_stages(std::span<ReceiveSide* const> sides);
  void start();

  /// The steps of stopping, in order.
  void stop_waiting();
  void stop();
  void join_pollers();
  void join_stages();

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

  struct Source {
    std::unique_ptr<RxPoller> poller;
    Writers writers;
  };

  /// What those steps work with.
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
  void open_bursts(Change& change, const QueueConfig& config);
  StageWiring::Feeds feeds_of(const ReorderConfig& stage) const;
  Duration timeout_of(const QueueConfig& queue) const;
  ChunkWriter::Spec burst_writer_spec(std::size_t source, const QueueConfig& config,
                                      const Queue& queue) const;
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
  std::map<std::string, StageWiring> stages_;
  std::optional<Change> change_;
};

}  // namespace gpuwire::detail
