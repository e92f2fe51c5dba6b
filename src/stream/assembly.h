#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "stream/plan.h"
#include "stream/port.h"
#include "stream/receiver.h"
#include "stream/sender.h"

namespace gpuwire::detail {

/// Everything that a plan describes, built but not started.
struct Assembly {
  using QueueName = std::pair<std::string, int>;  ///< Interface and id.

  /// The body of a thread.
  struct Worker {
    std::string name;
    std::optional<int> core;
    std::function<void()> body;
  };

  std::map<QueueName, std::unique_ptr<Receiver>> receivers;
  std::map<QueueName, std::unique_ptr<Sender>> senders;
  std::vector<std::unique_ptr<Port>> ports;
  std::vector<Worker> rx_workers;
  std::vector<Worker> tx_workers;
};

/// Opens the engines and allocates the memory. Adds to the plan's substitutions.
Assembly assemble(Plan& plan, const std::string& capture, Notes& notes);

}  // namespace gpuwire::detail
