#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stream/rx/receive_side.h"
#include "stream/tx/tx_handle.h"

namespace gpuwire::detail {

/// Everything that a plan describes, running.
class RunningStream {
 public:
  /// What runs for one interface. Its engines go before their link.
  struct Interface {
    std::shared_ptr<NetworkLink> link;  ///< Null if it was not started.
    std::unique_ptr<ReceiveSide> receive_side;
    std::map<int, TxHandle> senders;
  };

  /// Opens the links.
  RunningStream(Plan& plan, const StreamOptions& options, Diagnostics& diagnostics);
  RunningStream(const RunningStream&) = delete;
  RunningStream& operator=(const RunningStream&) = delete;
  ~RunningStream() { stop(kNever); }

  /// Starts and ends queues and flows to match a plan, and adds to its substitutions.
  void apply(Plan& given);
  /// Sending what is queued ends at the deadline, if it has not ended before.
  void stop(TimePoint send_deadline);

  Interface& interface(std::size_t number) { return interfaces_[number]; }

 private:
  void apply_senders(Plan& plan, RegionPlanner& region_planner, std::size_t number);

  Diagnostics& diagnostics_;
  std::vector<Interface> interfaces_;
  bool stopped_ = false;
};

}  // namespace gpuwire::detail
