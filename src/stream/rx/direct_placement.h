#pragma once

#include "reorder/direct_slots.h"
#include "stream/rx/packet_writer.h"

namespace gpuwire::detail {

/// A poller's part in direct placement: it checks where each packet has landed, and has the engine
/// gather those that cannot stay there.
class DirectPlacement {
 public:
  /// `routes` says, for each flow of `table`, whether it feeds the stage. That takes packets of up
  /// to `longest` bytes.
  DirectPlacement(DirectSlots& slots, const FlowTable& table, std::vector<bool> routes,
                  std::size_t longest);

  /// Whether these flows can be told from a packet's first `header_bytes`.
  static bool can_match(const FlowTable& table, std::uint32_t header_bytes);

  void stop() { slots_.stop_aiming(); }
  void before_receive();
  void after_receive(std::span<const PacketView> views, RxEngine& engine);

 private:
  bool is_for_stage(const PacketView& view);

  DirectSlots& slots_;
  const FlowTable& table_;
  const std::vector<bool> routes_;
  const std::size_t longest_;
  const bool can_match_;
  std::optional<FlowKey> known_key_;  ///< Of packets that are for the stage.
};

}  // namespace gpuwire::detail
