#pragma once

// Flows as the masked fields that a NIC or an XDP program can test. A flow's patterns take all of
// its packets, and may take more; the flow table still has the last word.

#include <compare>

#include "engines/common/engine.h"

namespace gpuwire::detail {

struct FlowPattern {
  struct Ports {
    std::uint16_t value = 0;
    std::uint16_t mask = 0;
    auto operator<=>(const Ports&) const = default;
  };
  /// What only a program tests.
  struct Details {
    bool tagged = false;
    std::optional<std::uint16_t> ip_length;
    std::optional<std::uint16_t> word_offset;  ///< In the UDP payload.
    std::uint32_t word = 0;
    std::uint32_t word_mask = 0;
    auto operator<=>(const Details&) const = default;
  };

  /// The tunnel that the other fields lie in, if any.
  std::optional<TunnelType> tunnel;
  std::uint16_t tunnel_port = 0;
  std::uint32_t tunnel_tag = 0;  ///< As Encapsulation::tag, or for GRE its protocol.

  std::uint16_t ether_type = 0;  ///< Behind any VLAN tags. 0 is any, here and in `protocol`.
  std::uint8_t protocol = 0;
  std::optional<std::uint32_t> ip_src;
  std::optional<std::uint32_t> ip_dst;
  Ports src_ports;
  Ports dst_ports;
  Details details;
  std::optional<MacAddress> eth_src;
  std::optional<MacAddress> eth_dst;

  auto operator<=>(const FlowPattern&) const = default;
};

/// Fills in a NIC rule's value and mask, if there is an address to match.
inline void require_mac(const std::optional<MacAddress>& address, std::uint8_t* value,
                        std::uint8_t* mask) {
  if (!address) return;
  std::copy(address->begin(), address->end(), value);
  std::fill_n(mask, address->size(), 0xff);
}

/// What a filter can do besides testing outer addresses and ports.
struct FilterCapabilities {
  bool details = false;
  bool tunnels = false;
  bool rss = false;
};

/// Each pattern with its source, or with those that RSS chooses among. FlowPattern{} takes
/// everything, and must yield to the others.
using Filter = std::map<FlowPattern, std::vector<std::uint32_t>>;

Filter make_filter(const FlowTable& flows, const NetworkLink::Steering& steering,
                   const FilterCapabilities& capabilities);
/// A NIC marks packets only where there are so many flows that the flow table has to hash.
inline bool wants_marks(const FlowTable& flows) {
  return flows.rules().size() > FlowTable::kMostTriedInTurn && flows.goes_by_key();
}

/// The marks of a NIC's rules count from 1, and stay within the 24 bits of a ConnectX.
inline std::uint32_t next_mark(std::uint32_t& last) {
  return last = last % 0xffff + 1;
}

/// Whether such a filter tells these flows and their queues apart.
bool is_exact(const FlowTable& flows, const FilterCapabilities& capabilities);

/// Makes the rules that a NIC has match a filter. New ones come before old ones go, so that no
/// packet is lost. One whose pattern stays is kept, since a second would double its packets.
template <class Rule, class Add>
void update_rules(std::map<FlowPattern, Rule>& rules, const Filter& filter, Add add) {
  for (const auto& [pattern, sources] : filter) {
    if (!rules.contains(pattern)) rules.emplace(pattern, add(pattern, sources));
  }
  std::erase_if(rules, [&](const auto& rule) { return !filter.contains(rule.first); });
}

}  // namespace gpuwire::detail
