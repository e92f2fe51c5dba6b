#pragma once

#include <optional>
#include <vector>

#include "base/export.h"
#include "gpuwire/config.h"
#include "packet/tunnel.h"

namespace gpuwire::detail {

/// The flows of one direction of an interface. The first that matches wins.
class GPUWIRE_TOOLS_API FlowTable {
 public:
  struct FlexTest {
    std::optional<std::uint16_t> port;
    std::uint16_t offset = 0;
    std::uint32_t value = 0;
    std::uint32_t mask = 0;

    bool holds(const PacketView& view) const;
  };

  /// A flow with its addresses parsed and its flex item looked up.
  struct Rule {
    std::uint32_t id = 0;
    std::optional<MacAddress> eth_src;
    std::optional<MacAddress> eth_dst;
    std::optional<PortRange> udp_src;
    std::optional<PortRange> udp_dst;
    std::optional<std::uint32_t> ip_src;
    std::optional<std::uint32_t> ip_dst;
    std::optional<std::uint16_t> ip_length;
    std::vector<FlexTest> flex;  ///< A kernel's filter tests only the first.
    std::optional<EcpriMatch> ecpri;
    std::vector<Encapsulation> unwraps;  ///< The match is on what these leave.
    std::vector<Encapsulation> wraps;
    std::vector<int> queues;

    /// `macs` are the destination's and the source's, or null if the packet has none.
    bool matches(const PacketView& view, const std::byte* macs) const;
    bool tests_macs() const { return eth_src || eth_dst; }
  };

  /// The config must be valid.
  explicit FlowTable(const RxConfig& rx);
  FlowTable(const std::vector<FlowConfig>& flows, const std::vector<FlexItemConfig>& flex_items);

  /// The index of the flow, or the number of flows if none matches.
  std::size_t match(const PacketView& view) const;
  const std::vector<Rule>& rules() const { return rules_; }
  /// Whether packets with one FlowKey all match alike, and keep their headers.
  bool goes_by_key() const { return goes_by_key_; }

 private:
  std::vector<Rule> rules_;
  bool goes_by_key_ = true;
};

/// How many of a packet's first bytes any flow of `rx`, present or added later, may read.
std::uint32_t header_bytes(const RxConfig& rx);

}  // namespace gpuwire::detail
