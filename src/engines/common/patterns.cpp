#include "engines/common/patterns.h"

#include <bit>

namespace gpuwire::detail {
namespace {

/// Of one flow and IP version. Beyond that, its source ports are left to the flow table.
constexpr std::size_t kMostPatterns = 32;

/// The fewest aligned blocks that make up the range.
std::vector<FlowPattern::Ports> blocks_of(const std::optional<PortRange>& range) {
  if (!range) return {{}};
  std::vector<FlowPattern::Ports> blocks;
  for (std::uint32_t first = range->first; first <= range->last;) {
    const std::uint32_t size =
        std::min(std::bit_floor(range->last + 1 - first), 1U << std::countr_zero(first | 0x10000U));
    blocks.push_back({static_cast<std::uint16_t>(first), static_cast<std::uint16_t>(-size)});
    first += size;
  }
  return blocks;
}

std::vector<Encapsulation>::const_iterator find_tunnel(const FlowTable::Rule& rule) {
  return std::find_if(rule.unwraps.begin(), rule.unwraps.end(),
                      [](const Encapsulation& step) { return step.tunnel.has_value(); });
}

bool sees_match(const FlowTable::Rule& rule, const FilterCapabilities& capabilities) {
  const auto tunnel = find_tunnel(rule);
  if (tunnel == rule.unwraps.end()) return true;
  // GRE need not carry an Ethernet header of its own.
  return capabilities.tunnels && tunnel + 1 == rule.unwraps.end() &&
         !(rule.tests_macs() && tunnel->tunnel == TunnelType::gre);
}

std::vector<FlowPattern> outer_patterns(const Encapsulation& tunnel) {
  FlowPattern outer{.ether_type = kEtherIpv4, .protocol = kProtocolGre};
  if (tunnel.tunnel == TunnelType::vxlan) {
    outer.protocol = kProtocolUdp;
    outer.dst_ports = {tunnel.outer.dst_port, 0xffff};
  }
  FlowPattern over_ipv6 = outer;
  over_ipv6.ether_type = kEtherIpv6;
  return {outer, over_ipv6};
}

std::vector<FlowPattern> patterns_of(const FlowTable::Rule& rule,
                                     const FilterCapabilities& capabilities) {
  const auto tunnel = find_tunnel(rule);
  if (!sees_match(rule, capabilities)) return outer_patterns(*tunnel);
  FlowPattern base{.ip_src = rule.ip_src,
                   .ip_dst = rule.ip_dst,
                   .eth_src = rule.eth_src,
                   .eth_dst = rule.eth_dst};
  if (tunnel != rule.unwraps.end()) {
    base.tunnel = tunnel->tunnel;
    base.tunnel_port = tunnel->outer.dst_port;
    base.tunnel_tag = tunnel->tunnel == TunnelType::gre ? tunnel->gre_protocol : tunnel->tag;
  }
  const FlowTable::FlexTest flex = rule.flex.empty() ? FlowTable::FlexTest{} : rule.flex.front();
  if (capabilities.details) {
    base.details = {!rule.unwraps.empty(), rule.ip_length,
                    rule.flex.empty() ? std::nullopt : std::optional(flex.offset), flex.value,
                    flex.mask};
  }
  if (rule.ecpri) base.ether_type = kEtherEcpri;
  if (rule.ip_src || rule.ip_dst || rule.ip_length) base.ether_type = kEtherIpv4;
  const bool needs_udp = rule.udp_src || rule.udp_dst || !rule.flex.empty();

  std::vector<FlowPattern> patterns;
  const auto destinations =
      blocks_of(flex.port ? std::optional(PortRange{*flex.port}) : rule.udp_dst);
  auto sources = blocks_of(rule.udp_src);
  if (sources.size() * destinations.size() > kMostPatterns) sources = {{}};
  for (const std::uint16_t type : {kEtherIpv4, kEtherIpv6}) {
    // A NIC hashes only the fields that a pattern has.
    const bool wanted =
        needs_udp || (rule.queues.size() > 1 && capabilities.rss && type == kEtherIpv4);
    if (!wanted || (base.ether_type != 0 && base.ether_type != type)) continue;
    for (const FlowPattern::Ports& source : sources) {
      for (const FlowPattern::Ports& destination : destinations) {
        FlowPattern& pattern = patterns.emplace_back(base);
        pattern.ether_type = type;
        pattern.protocol = kProtocolUdp;
        pattern.src_ports = source;
        pattern.dst_ports = destination;
      }
    }
  }
  if (!needs_udp) patterns.push_back(base);
  return patterns;
}

}  // namespace

Filter make_filter(const FlowTable& flows, const NetworkLink::Steering& steering,
                   const FilterCapabilities& capabilities) {
  Filter filter;
  for (const FlowTable::Rule& rule : flows.rules()) {
    std::vector<std::uint32_t> sources;
    sources.reserve(rule.queues.size());
    for (const int queue : rule.queues) sources.push_back(steering.source_of.at(queue));
    const bool spreads = capabilities.rss && std::count(sources.begin(), sources.end(),
                                                        sources[0]) != std::ssize(sources);
    for (const FlowPattern& pattern : patterns_of(rule, capabilities)) {
      const bool hashes = pattern.ether_type == kEtherIpv4 && pattern.protocol == kProtocolUdp;
      filter.try_emplace(pattern, spreads && hashes ? sources : std::vector{sources[0]});
    }
  }
  if (steering.takes_unmatched) filter.try_emplace({}, std::vector{steering.unmatched});
  return filter;
}

bool is_exact(const FlowTable& flows, const FilterCapabilities& capabilities) {
  return std::all_of(flows.rules().begin(), flows.rules().end(), [&](const FlowTable::Rule& rule) {
    const bool has_details = rule.ip_length || !rule.flex.empty();
    return sees_match(rule, capabilities) && (capabilities.details || !has_details) &&
           rule.flex.size() <= 1 && (capabilities.rss || rule.queues.size() == 1) &&
           !(rule.ecpri && (rule.ecpri->msg_type || rule.ecpri->pc_id));
  });
}

}  // namespace gpuwire::detail
