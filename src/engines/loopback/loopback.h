#pragma once

#include <memory>
#include <optional>

#include "engines/engine.h"

namespace gpuwire::detail {

class Wire;

/// An in-process wire from any number of send queues to one receiver. Senders wait for the
/// receiver, and frames are copied once, from the sender's region to the receiver's.
class LoopbackLink {
 public:
  /// `header_bytes` is how much of a frame the receiver's flows may read.
  explicit LoopbackLink(std::uint32_t header_bytes);

  /// `gpu` is set if the queue's region is device memory.
  std::unique_ptr<TxEngine> add_sender(const MacAddress& mac, std::optional<int> gpu);
  /// Call once, after adding the senders. Without a receiver, what is sent vanishes.
  std::unique_ptr<RxEngine> make_receiver();

 private:
  std::shared_ptr<Wire> wire_;
};

}  // namespace gpuwire::detail
