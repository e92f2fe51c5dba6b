#pragma once

#include <vector>

#include "packet/flow_table.h"

namespace gpuwire::detail {

/// Remembers, by the mark of a NIC's rule, the flow that its last packet matched. A NIC's rules
/// may overlap or be out of date, so a mark only says where to look: the packet's key must agree.
class MarkCache {
 public:
  /// Call when the table changes.
  void reset(const FlowTable& table) {
    const bool is_useful =
        table.goes_by_key() && table.rules().size() > FlowTable::kMostTriedInTurn;
    entries_.assign(is_useful ? kEntries : 0, {});
  }

  /// As FlowTable::match().
  std::size_t match(const FlowTable& table, const PacketView& view) {
    if (view.nic_tag == 0 || entries_.empty()) return table.match(view);
    Entry& entry = entries_[view.nic_tag % kEntries];
    if (entry.flow == kNone || !(entry.key == view.key))
      entry = {view.key, static_cast<std::uint32_t>(table.match(view))};
    return entry.flow;
  }

 private:
  static constexpr std::size_t kEntries = 4096;
  static constexpr std::uint32_t kNone = UINT32_MAX;

  struct Entry {
    FlowKey key;
    std::uint32_t flow = kNone;
  };

  std::vector<Entry> entries_;
};

}  // namespace gpuwire::detail
