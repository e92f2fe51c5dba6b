#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/export.h"
#include "config/method.h"
#include "packet/bit_field.h"
#include "packet/tunnel.h"

namespace gpuwire::detail {

class FlowIndex;

/// The flows of one direction of an interface. The first that matches wins.
class GPUWIRE_TOOLS_API FlowTable {
 public:
  static constexpr std::size_t kMostTriedInTurn = 4;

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
    /// That of the stage that it feeds, by offsets in the UDP payload. A kernel can spread one
    /// sender's packets over the queues by this, where a hash of the addresses would pick one.
    Spreading spreading;

    /// `macs` are the destination's and the source's, or null if the packet has none.
    bool matches(const PacketView& view, const std::byte* macs) const;
    /// The same for a packet as it arrived, with any tags and tunnels still on.
    bool takes(const PacketView& view) const;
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
  std::shared_ptr<const FlowIndex>
      index_;  ///< Null if there are so few flows that trying each is faster.
};

/// How many of a packet's first bytes any flow of `rx`, present or added later, may read.
std::uint32_t header_bytes(const RxConfig& rx);

}  // namespace gpuwire::detail
