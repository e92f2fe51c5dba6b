#include "packet/flow_table.h"

#include <cstring>

#include "config/derived.h"
#include "net/address.h"
#include "packet/flow_index.h"

namespace gpuwire::detail {

namespace {

bool is_ecpri(const PacketView& view, const EcpriMatch& wanted) {
  constexpr std::uint32_t kCommonHeaderBytes = 4;
  if (view.key.ether_type != kEtherEcpri || view.packet.framing != Framing::ethernet) return false;
  const std::uint32_t end = view.network_offset + kCommonHeaderBytes + (wanted.pc_id ? 2 : 0);
  if (end > std::min(view.packet.size, kMaxHeaderBytes)) return false;
  const std::byte* header = view.header + view.network_offset;
  return (!wanted.msg_type || load8(header + 1) == *wanted.msg_type) &&
         (!wanted.pc_id || load_be16(header + kCommonHeaderBytes) == *wanted.pc_id);
}

}  // namespace

FlowTable::FlowTable(const RxConfig& rx) : FlowTable(rx.flows, rx.flex_items) {
  for (Rule& rule : rules_) {
    const ReorderConfig* stage = stage_of(rx, rule.id);
    if (stage == nullptr) continue;
    rule.spreading = shape_of(*stage).spreading;
    if (method_of(*stage).offsets != Method::Offsets::by_config || counts_from_udp_payload(*stage))
      continue;
    std::erase_if(rule.spreading.fields, [](const Spreading::Field& field) {
      return field.bits.bit_offset < 8 * kPlainHeaderBytes;
    });
    for (Spreading::Field& field : rule.spreading.fields)
      field.bits.bit_offset -= 8 * kPlainHeaderBytes;
  }
}

FlowTable::FlowTable(const std::vector<FlowConfig>& flows,
                     const std::vector<FlexItemConfig>& flex_items) {
  for (const FlowConfig& flow : flows) {
    const FlowMatch& match = flow.match;
    Rule& rule = rules_.emplace_back();
    rule.eth_src = parse_mac(match.ethernet.src);
    rule.eth_dst = parse_mac(match.ethernet.dst);
    rule.udp_src = match.udp_src;
    rule.udp_dst = match.udp_dst;
    rule.ip_src = parse_ipv4(match.ipv4_src);
    rule.ip_dst = parse_ipv4(match.ipv4_dst);
    rule.ip_length = match.ipv4_len;
    rule.id = flow.id;
    rule.ecpri = match.ecpri;
    rule.queues = queues_of(flow);
    for (const FlowAction& action : flow.actions) {
      const bool adds =
          action.type == ActionType::vlan_push || action.type == ActionType::tunnel_encap;
      if (action.type != ActionType::queue) (adds ? rule.wraps : rule.unwraps).emplace_back(action);
    }
    for (const FlexMatch& test : flex_matches_of(match)) {
      if (const auto* item = find_by(flex_items, &FlexItemConfig::id, test.flex_item_id))
        rule.flex.push_back({item->udp_dst_port, item->offset, test.val & test.mask, test.mask});
    }
    if (!rule.flex.empty() || rule.ecpri || rule.tests_macs() || !rule.unwraps.empty())
      goes_by_key_ = false;
  }
  if (rules_.size() > kMostTriedInTurn) index_ = std::make_shared<FlowIndex>(rules_);
}

bool FlowTable::Rule::matches(const PacketView& view, const std::byte* macs) const {
  const FlowKey& key = view.key;
  const auto in = [&](const std::optional<PortRange>& range, std::uint16_t port) {
    return !range || (key.has_ports && port >= range->first && port <= range->last);
  };
  const auto is = [&](const auto& wanted, auto value) {
    return !wanted || (key.has_ipv4 && *wanted == value);
  };
  if (!in(udp_dst, key.dst_port) || !in(udp_src, key.src_port) || !is(ip_src, key.ip_src) ||
      !is(ip_dst, key.ip_dst) || !is(ip_length, key.ip_length) ||
      (ecpri && !is_ecpri(view, *ecpri))) {
    return false;
  }
  const auto has_mac = [&](const std::optional<MacAddress>& wanted, std::size_t at) {
    return !wanted || (macs != nullptr && std::memcmp(macs + at, wanted->data(), kMacBytes) == 0);
  };
  if (!has_mac(eth_dst, 0) || !has_mac(eth_src, kMacBytes)) return false;
  return std::all_of(flex.begin(), flex.end(),
                     [&](const FlexTest& test) { return test.holds(view); });
}

bool FlowTable::FlexTest::holds(const PacketView& view) const {
  return offset + 4U <= view.payload_size &&
         port.value_or(view.key.dst_port) == view.key.dst_port &&
         (load_be32(view.header + view.payload_offset + offset) & mask) == value;
}

bool FlowTable::Rule::takes(const PacketView& view) const {
  if (unwraps.empty()) {
    const bool has_macs =
        view.packet.framing == Framing::ethernet && view.packet.size >= kEthernetBytes;
    return matches(view, has_macs ? view.header : nullptr);
  }
  const auto inner = find_inner(view, unwraps);
  return inner && matches(peek_inside(view, *inner), view.header + inner->macs_at);
}

std::size_t FlowTable::match(const PacketView& view) const {
  if (index_) return index_->match(rules_, view);
  std::size_t index = 0;
  while (index < rules_.size() && !rules_[index].takes(view)) ++index;
  return index;
}

std::uint32_t header_bytes(const RxConfig& rx) {
  std::uint32_t beyond = 0;
  for (const FlexItemConfig& item : rx.flex_items) beyond = std::max(beyond, item.offset + 4U);
  return kMaxHeaderBytes + beyond;
}

}  // namespace gpuwire::detail
