#pragma once

#include <map>
#include <memory>

#include "stream/plan/region_planner.h"
#include "stream/rx/chunk_input.h"
#include "stream/rx/ring_input.h"
#include "stream/rx/rx_poller.h"

namespace gpuwire::detail {

/// How one interface's pollers reach a stage.
class StageWiring {
 public:
  /// A poller that the stage's packets are steered to.
  struct Feed {
    RxPoller* poller = nullptr;
    const QueueConfig* queue = nullptr;
  };
  /// What set-up knows of one interface that feeds the stage.
  struct Feeds {
    const InterfaceConfig* interface = nullptr;
    std::vector<Feed> pollers;
    bool has_own_poller = false;  ///< The first of them belongs to its queue.
  };

  /// Makes the stage, which belongs to the first interface. Returns a wiring for each. Throws
  /// Error.
  static std::vector<StageWiring> make(const ReorderConfig& config, std::span<const Feeds> feeds,
                                       Plan& plan, RegionPlanner& region_planner,
                                       Diagnostics& diagnostics,
                                       std::unique_ptr<StageFeeder>& made);

  StageFeeder& feeder() const { return *feeder_; }
  /// The queue that counts the packets which come by that poller.
  int queue_of(const RxPoller& poller) const { return path_of(poller).queue; }
  std::shared_ptr<PacketWriter> make_writer(RxPoller& poller, QueueAccounts& accounts) const;
  /// Null unless that poller's engine receives into the stage's slots.
  std::unique_ptr<DirectPlacement> make_direct_placement(const RxPoller& poller,
                                                         const FlowTable& flows) const;

 private:
  /// One of the two inputs.
  struct Path {
    RingInput* ring = nullptr;
    ChunkInput* chunks = nullptr;
    int queue = 0;
    std::size_t longest = 0;
    DirectSlots* direct = nullptr;
  };
  class Builder;

  const Path& path_of(const RxPoller& poller) const {
    return by_poller_.contains(&poller) ? by_poller_.at(&poller) : from_others_;
  }

  StageFeeder* feeder_ = nullptr;
  std::map<const RxPoller*, Path> by_poller_;
  Path from_others_;
};

}  // namespace gpuwire::detail
