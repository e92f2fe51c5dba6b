#include "engines/dpdk/module/rule.h"

#include <rte_ethdev.h>

#include <bit>

#include "packet/rss.h"

namespace gpuwire::detail {
namespace {

/// The top three bytes of a tag.
void set_network(std::uint8_t* value, std::uint8_t* mask, std::uint32_t tag) {
  for (int i = 0; i < 3; ++i) {
    value[i] = static_cast<std::uint8_t>(tag >> (24 - 8 * i));
    mask[i] = 0xff;
  }
}

}  // namespace

DpdkRule::DpdkRule(const FlowPattern& pattern, std::span<const std::uint32_t> queues,
                   std::size_t key_bytes, std::uint32_t mark)
    : mark_{mark} {
  attributes.ingress = 1;
  attributes.priority = pattern == FlowPattern{} ? 1 : 0;
  if (pattern.tunnel) add_tunnel(pattern);
  add_headers(pattern);
  items.push_back({RTE_FLOW_ITEM_TYPE_END, nullptr, nullptr, nullptr});

  queue_.index = static_cast<std::uint16_t>(queues[0]);
  if (mark != 0) actions.push_back({RTE_FLOW_ACTION_TYPE_MARK, &mark_});
  actions.push_back(queues.size() == 1 ? rte_flow_action{RTE_FLOW_ACTION_TYPE_QUEUE, &queue_}
                                       : rte_flow_action{RTE_FLOW_ACTION_TYPE_RSS, &rss_});
  actions.push_back({RTE_FLOW_ACTION_TYPE_END, nullptr});
  if (queues.size() == 1) return;
  // With our key and table, the NIC chooses the queue that the flow table will.
  while (queues_.size() < (std::has_single_bit(queues.size()) ? queues.size() : kRssTableSize))
    queues_.push_back(static_cast<std::uint16_t>(queues[queues_.size() % queues.size()]));
  key_ = rss_key_bytes(key_bytes);
  rss_ = {.func = RTE_ETH_HASH_FUNCTION_TOEPLITZ,
          .level = pattern.tunnel ? 2U : 0U,
          .types = RTE_ETH_RSS_NONFRAG_IPV4_UDP,
          .key_len = static_cast<std::uint32_t>(key_.size()),
          .queue_num = static_cast<std::uint32_t>(queues_.size()),
          .key = key_.data(),
          .queue = queues_.data()};
}

template <class Item>
std::pair<Item&, Item&> DpdkRule::add(rte_flow_item_type type) {
  static_assert(sizeof(Item) <= sizeof(fields_[0]));
  Item* const value = new (fields_.emplace_back().data()) Item{};
  Item* const mask = new (fields_.emplace_back().data()) Item{};
  items.push_back({type, value, nullptr, mask});
  return {*value, *mask};
}

void DpdkRule::add_tunnel(const FlowPattern& pattern) {
  const bool is_vxlan = pattern.tunnel == TunnelType::vxlan;
  add_headers({.ether_type = kEtherIpv4,
               .protocol = static_cast<std::uint8_t>(is_vxlan ? kProtocolUdp : 0),
               .dst_ports = {pattern.tunnel_port, 0xffff}});
  if (is_vxlan) {
    // Later releases name these fields otherwise, at the same places.
    auto [value, mask] = add<rte_flow_item_vxlan>(RTE_FLOW_ITEM_TYPE_VXLAN);
    set_network(reinterpret_cast<std::uint8_t*>(&value) + 4,
                reinterpret_cast<std::uint8_t*>(&mask) + 4, pattern.tunnel_tag);
  } else if (pattern.tunnel == TunnelType::nvgre) {
    auto [value, mask] = add<rte_flow_item_nvgre>(RTE_FLOW_ITEM_TYPE_NVGRE);
    set_network(value.tni, mask.tni, pattern.tunnel_tag);
  } else {
    auto [value, mask] = add<rte_flow_item_gre>(RTE_FLOW_ITEM_TYPE_GRE);
    value.protocol = htons(pattern.tunnel_tag);
    mask.protocol = 0xffff;
  }
}

void DpdkRule::add_headers(const FlowPattern& pattern) {
  const bool is_ip = pattern.ether_type == kEtherIpv4 || pattern.ether_type == kEtherIpv6;
  if (pattern.tunnel != TunnelType::gre || pattern.tunnel_tag == kGreCarriesEthernet) {
    const bool tests_type = !is_ip && pattern.ether_type != 0;
    if (!tests_type && !pattern.eth_src && !pattern.eth_dst) {
      items.push_back({RTE_FLOW_ITEM_TYPE_ETH, nullptr, nullptr, nullptr});
    } else {
      auto [value, mask] = add<rte_flow_item_eth>(RTE_FLOW_ITEM_TYPE_ETH);
      value.hdr.ether_type = tests_type ? htons(pattern.ether_type) : 0;
      mask.hdr.ether_type = tests_type ? 0xffff : 0;
      require_mac(pattern.eth_src, value.hdr.src_addr.addr_bytes, mask.hdr.src_addr.addr_bytes);
      require_mac(pattern.eth_dst, value.hdr.dst_addr.addr_bytes, mask.hdr.dst_addr.addr_bytes);
    }
  }
  const bool is_udp = pattern.protocol == kProtocolUdp;
  const std::uint8_t protocol = is_udp ? 0 : pattern.protocol;  // The next item says so.
  if (pattern.ether_type == kEtherIpv4) {
    auto [value, mask] = add<rte_flow_item_ipv4>(RTE_FLOW_ITEM_TYPE_IPV4);
    value.hdr.src_addr = htonl(pattern.ip_src.value_or(0));
    value.hdr.dst_addr = htonl(pattern.ip_dst.value_or(0));
    value.hdr.next_proto_id = protocol;
    mask.hdr.src_addr = pattern.ip_src ? UINT32_MAX : 0;
    mask.hdr.dst_addr = pattern.ip_dst ? UINT32_MAX : 0;
    mask.hdr.next_proto_id = protocol != 0 ? 0xff : 0;
  } else if (pattern.ether_type == kEtherIpv6) {
    auto [value, mask] = add<rte_flow_item_ipv6>(RTE_FLOW_ITEM_TYPE_IPV6);
    value.hdr.proto = protocol;
    mask.hdr.proto = protocol != 0 ? 0xff : 0;
  }
  if (!is_udp) return;
  auto [value, mask] = add<rte_flow_item_udp>(RTE_FLOW_ITEM_TYPE_UDP);
  value.hdr.src_port = htons(pattern.src_ports.value);
  value.hdr.dst_port = htons(pattern.dst_ports.value);
  mask.hdr.src_port = htons(pattern.src_ports.mask);
  mask.hdr.dst_port = htons(pattern.dst_ports.mask);
}

}  // namespace gpuwire::detail
