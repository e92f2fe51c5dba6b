#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "engines/engine.h"
#include "packet/census.h"
#include "packet/flow_table.h"
#include "stream/lane.h"
#include "stream/receiver.h"

namespace gpuwire::detail {

/// The receiving thread of one engine: matches flows, and fills the lanes they lead to.
/// It is also the worker of its first queue.
class Port {
 public:
  struct Route {
    Lane* lane = nullptr;  ///< Null to turn the packet away.
    std::optional<std::uint32_t> flow_id;
  };

  struct Spec {
    std::string name;
    std::unique_ptr<RxEngine> engine;
    FlowTable table;
    std::vector<std::unique_ptr<Lane>> lanes;  ///< The engine receives straight into the first.
    std::vector<Route> routes;                 ///< For each flow, and last for the unmatched.
    std::vector<Receiver*> receivers;          ///< The first is the queue whose worker this is.
  };

  Port(Spec spec, Notes& notes);

  /// The thread's body.
  void run();
  /// From now on, packets that find no buffer soon are dropped.
  void stop_waiting();
  /// Makes run() take in what has arrived, and return.
  void stop();

 private:
  void pump();
  void steer(const PacketView& view);
  bool open(Lane& lane);
  TimePoint tend(TimePoint caught_up);
  void explain();

  Spec spec_;
  Notes& notes_;
  Receiver& home_;
  bool can_pause_;
  TimePoint now_;
  TimePoint next_drop_check_;
  Duration grace_;  ///< Time left for waiting after stop_waiting().
  Census census_;
  std::uint64_t matched_ = 0;
  std::uint32_t oversize_bytes_ = 0;
  std::atomic<bool> impatient_{false};
  std::atomic<bool> stopping_{false};
};

}  // namespace gpuwire::detail
