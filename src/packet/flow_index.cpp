#include "packet/flow_index.h"

#include "config/derived.h"

namespace gpuwire::detail {

std::uint64_t FlowIndex::hash(const Fields& fields, const FlowKey& key, std::uint32_t flex) {
  constexpr std::uint64_t kOdd = 0x9e3779b97f4a7c15;
  const std::uint64_t addresses =
      std::uint64_t{key.ip_src & fields.ip_src} << 32 | (key.ip_dst & fields.ip_dst);
  const std::uint64_t ports = static_cast<std::uint64_t>(key.src_port & fields.src_port) << 32 |
                              static_cast<std::uint64_t>(key.dst_port & fields.dst_port) << 16 |
                              (key.ip_length & fields.ip_length);
  return (addresses * kOdd + ports) * kOdd + (flex & fields.flex);
}

FlowIndex::FlowIndex(const std::vector<FlowTable::Rule>& rules) {
  for (std::uint32_t index = 0; const FlowTable::Rule& rule : rules) {
    Fields fields;
    FlowKey key;
    const auto test = [](const auto& wanted, auto& mask, auto& value) {
      if (!wanted) return;
      mask = ~mask;
      value = *wanted;
    };
    const auto single = [](const std::optional<PortRange>& ports) {
      return ports && ports->first == ports->last ? std::optional(ports->first) : std::nullopt;
    };
    // A flow that takes headers off tests the inner packet, so it is tried on every packet.
    if (rule.unwraps.empty()) {
      test(rule.ip_src, fields.ip_src, key.ip_src);
      test(rule.ip_dst, fields.ip_dst, key.ip_dst);
      test(rule.ip_length, fields.ip_length, key.ip_length);
      test(single(rule.udp_src), fields.src_port, key.src_port);
      test(single(rule.udp_dst), fields.dst_port, key.dst_port);
      if (!rule.flex.empty()) {
        fields.flex_offset = rule.flex[0].offset;
        fields.flex = rule.flex[0].mask;
      }
    }
    Group* group = find_by(groups_, &Group::fields, fields);
    if (group == nullptr) group = &groups_.emplace_back(Group{fields, {}});
    group->flows[hash(fields, key, rule.flex.empty() ? 0 : rule.flex[0].value)].push_back(index++);
  }
}

std::size_t FlowIndex::match(const std::vector<FlowTable::Rule>& rules,
                             const PacketView& view) const {
  std::size_t first = rules.size();
  for (const auto& [fields, flows] : groups_) {
    if (fields.flex != 0 && fields.flex_offset + 4U > view.payload_size) continue;
    const std::uint32_t flex =
        fields.flex != 0 ? load_be32(view.header + view.payload_offset + fields.flex_offset) : 0;
    const auto found = flows.find(hash(fields, view.key, flex));
    if (found == flows.end()) continue;
    for (const std::uint32_t index : found->second) {
      if (index > first) break;
      if (rules[index].takes(view)) first = index;
    }
  }
  return first;
}

}  // namespace gpuwire::detail
