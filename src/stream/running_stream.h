#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stream/rx/receive_side.h"
#include "stream/tx/sender.h"

namespace gpuwire::detail {

/// Everything that a plan describes, running.
class Assembly {
 public:
  /// What runs for one interface. Its engines go before their link.
  struct Interface {
    std::shared_ptr<NetworkLink> link;  ///< Null if it was not started.
    std::unique_ptr<Intake> intake;
    std::map<int, Sender> senders;
  };

  /// Opens the links.
  Assembly(const Plan& plan, const StreamOptions& options, Notes& notes);
  Assembly(const Assembly&) = delete;
  Assembly& operator=(const Assembly&) = delete;
  ~Assembly() { stop(); }

  /// Starts and ends queues and flows to match `plan`, and adds to its substitutions.
  void apply(Plan& plan);
  void stop();

  Interface& interface(std::size_t number) { return interfaces_[number]; }

 private:
  void apply_senders(Plan& plan, Budget& budget, std::size_t number);

  Notes& notes_;
  std::vector<Interface> interfaces_;
  bool stopped_ = false;
};

}  // namespace gpuwire::detail
