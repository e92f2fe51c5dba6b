#include "packet/flow_table.h"

#include "config/address.h"
#include "config/derived.h"

namespace gpuwire::detail {

FlowTable::FlowTable(const RxConfig& rx) {
  for (const FlowConfig& flow : rx.flows) {
    const FlowMatch& match = flow.match;
    Rule& rule = rules_.emplace_back();
    rule.udp_src = match.udp_src;
    rule.udp_dst = match.udp_dst;
    rule.ip_src = parse_ipv4(match.ipv4_src);
    rule.ip_dst = parse_ipv4(match.ipv4_dst);
    rule.ip_length = match.ipv4_len;
    if (const auto* item = find_by(rx.flex_items, &FlexItemConfig::id, match.flex_item_id)) {
      rule.flex_port = item->udp_dst_port;
      rule.flex_offset = item->offset;
      rule.flex_value = match.val & match.mask;
      rule.flex_mask = match.mask;
    }
  }
}

bool FlowTable::Rule::matches(const PacketView& view) const {
  const FlowKey& key = view.key;
  const auto in = [&](const std::optional<PortRange>& range, std::uint16_t port) {
    return !range || (key.has_ports && port >= range->first && port <= range->last);
  };
  const auto is = [&](const auto& wanted, auto value) {
    return !wanted || (key.has_ipv4 && *wanted == value);
  };
  if (!in(udp_dst, key.dst_port) || !in(udp_src, key.src_port) || !is(ip_src, key.ip_src) ||
      !is(ip_dst, key.ip_dst) || !is(ip_length, key.ip_length)) {
    return false;
  }
  return !flex_offset ||
         (*flex_offset + 4U <= view.payload_size &&
          flex_port.value_or(key.dst_port) == key.dst_port &&
          (load_be32(view.header + view.payload_offset + *flex_offset) & flex_mask) == flex_value);
}

std::size_t FlowTable::match(const PacketView& view) const {
  std::size_t index = 0;
  while (index < rules_.size() && !rules_[index].matches(view)) ++index;
  return index;
}

std::uint32_t FlowTable::header_bytes() const {
  std::uint32_t beyond = 0;
  for (const Rule& rule : rules_) {
    if (rule.flex_offset) beyond = std::max(beyond, *rule.flex_offset + 4U);
  }
  return kMaxHeaderBytes + beyond;
}

}  // namespace gpuwire::detail
