#pragma once

#include "base/fork.h"
#include "stream/tx/transmitter.h"

namespace gpuwire::detail {

/// The application's end of one send queue. It outlasts the queue's removal, since the application
/// may still refer to it.
class TxHandle : public ProcessStamp {
 public:
  TxHandle() : queue_(*this) {}

  TxQueue& queue() { return queue_; }
  /// The transmitter, or null in a forked child.
  auto usable() { return is_inherited() ? decltype(transmitter.get()){} : transmitter.get(); }

  TxAccounts accounts;
  Published<Transmitter> transmitter;  ///< Null after the queue's removal.

 private:
  TxQueue queue_;
};

}  // namespace gpuwire::detail
