#pragma once

#include <optional>
#include <vector>

#include "gpuwire/config.h"
#include "packet/view.h"

namespace gpuwire::detail {

/// The receiving flows of an interface. The first that matches wins.
class FlowTable {
 public:
  /// A FlowMatch with its addresses parsed and its flex item looked up.
  struct Rule {
    std::optional<PortRange> udp_src;
    std::optional<PortRange> udp_dst;
    std::optional<std::uint32_t> ip_src;
    std::optional<std::uint32_t> ip_dst;
    std::optional<std::uint16_t> ip_length;
    std::optional<std::uint16_t> flex_port;
    std::optional<std::uint16_t> flex_offset;
    std::uint32_t flex_value = 0;
    std::uint32_t flex_mask = 0;

    bool matches(const PacketView& view) const;
  };

  /// `rx` must be valid.
  explicit FlowTable(const RxConfig& rx);

  /// The index of the flow in rx.flows, or the number of flows if none matches.
  std::size_t match(const PacketView& view) const;
  const std::vector<Rule>& rules() const { return rules_; }
  /// How many of a packet's first bytes parsing and matching may read.
  std::uint32_t header_bytes() const;

 private:
  std::vector<Rule> rules_;
};

}  // namespace gpuwire::detail
