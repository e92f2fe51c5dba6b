#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "packet/flow_table.h"

namespace gpuwire::detail {

/// Finds a packet's flow in a time that does not grow with the number of flows. Flows that test the
/// same fields for single values share a hash table, so a search takes one look-up for each such
/// set of fields.
class FlowIndex {
 public:
  explicit FlowIndex(const std::vector<FlowTable::Rule>& rules);

  /// As FlowTable::match(), given the same rules.
  std::size_t match(const std::vector<FlowTable::Rule>& rules, const PacketView& view) const;

 private:
  /// The bits of each field that a group's flows test.
  struct Fields {
    std::uint32_t ip_src = 0;
    std::uint32_t ip_dst = 0;
    std::uint16_t src_port = 0;
    std::uint16_t dst_port = 0;
    std::uint16_t ip_length = 0;
    std::uint16_t flex_offset = 0;  ///< Not a mask.
    std::uint32_t flex = 0;

    bool operator==(const Fields&) const = default;
  };
  struct Group {
    Fields fields;
    /// By a hash of those bits, the flows that may match, in order.
    std::unordered_map<std::uint64_t, std::vector<std::uint32_t>> flows;
  };

  static std::uint64_t hash(const Fields& fields, const FlowKey& key, std::uint32_t flex);

  std::vector<Group> groups_;
};

}  // namespace gpuwire::detail
