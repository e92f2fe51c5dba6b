#pragma once

#include <rte_flow.h>

#include <deque>

#include "engines/common/patterns.h"

namespace gpuwire::detail {

/// A pattern and its queues, as rte_flow takes them. It refers to itself, so it cannot move.
class DpdkRule {
 public:
  /// `key_bytes` is the length of the port's RSS key.
  DpdkRule(const FlowPattern& pattern, std::span<const std::uint32_t> queues, std::size_t key_bytes,
           std::uint32_t mark = 0);
  DpdkRule(const DpdkRule&) = delete;
  DpdkRule& operator=(const DpdkRule&) = delete;

  rte_flow_attr attributes{};
  std::vector<rte_flow_item> items;
  std::vector<rte_flow_action> actions;

 private:
  /// Returns its value and mask, as zeros.
  template <class Item>
  std::pair<Item&, Item&> add(rte_flow_item_type type);
  void add_tunnel(const FlowPattern& pattern);
  void add_headers(const FlowPattern& pattern);

  std::deque<std::array<std::uint64_t, 16>> fields_;
  std::vector<std::uint16_t> queues_;
  std::vector<std::uint8_t> key_;
  rte_flow_action_mark mark_;
  rte_flow_action_queue queue_{};
  rte_flow_action_rss rss_{};
};

}  // namespace gpuwire::detail
