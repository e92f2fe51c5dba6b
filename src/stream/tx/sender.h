#pragma once

#include "stream/tx/transmitter.h"

namespace gpuwire::detail {

/// The application's end of one send queue. It outlasts the queue's removal, since the application
/// may still refer to it.
class Sender {
 public:
  Sender() : queue_(*this) {}

  TxQueue& queue() { return queue_; }

  TxAccounts accounts;
  Published<Transmitter> transmitter;  ///< Null after the queue's removal.

 private:
  TxQueue queue_;
};

}  // namespace gpuwire::detail
