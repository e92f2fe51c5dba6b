#include "packet/traffic_summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "net/address.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kGroupsShown = 8;

auto identity(const FlowKey& key) {
  return std::tie(key.dst_port, key.src_port, key.ip_src, key.ip_dst, key.ether_type, key.protocol,
                  key.has_ports);
}

std::string describe_key(const FlowKey& key) {
  if (key.ether_type != kEtherIpv4 && key.ether_type != kEtherIpv6) {
    return fmt::format("EtherType 0x{:04x}", key.ether_type);
  }
  const auto host = [&](std::uint32_t ip) { return key.has_ipv4 ? format_ipv4(ip) : "[IPv6]"; };
  if (key.has_ports) {
    return fmt::format("{} {}:{} -> {}:{}", key.protocol == kProtocolTcp ? "TCP" : "UDP",
                       host(key.ip_src), key.src_port, host(key.ip_dst), key.dst_port);
  }
  std::string protocol = fmt::format("IP protocol {}", key.protocol);
  if (key.protocol == kProtocolTcp) protocol = "TCP";
  if (key.protocol == kProtocolUdp) protocol = "UDP fragments or cut headers";
  return fmt::format("{} {} -> {}", protocol, host(key.ip_src), host(key.ip_dst));
}

}  // namespace

void TrafficSummary::count(const PacketView& view) {
  ++total_;
  // A new group displaces the lightest, so a large one is found however late it starts.
  Group* group = groups_.data();
  for (Group& other : groups_) {
    if (other.packets != 0 && identity(other.key) == identity(view.key)) {
      ++other.packets;
      ++other.weight;
      other.shortest = std::min(other.shortest, view.payload_size);
      other.longest = std::max(other.longest, view.payload_size);
      return;
    }
    if (other.weight < group->weight) group = &other;
  }
  const bool has_word = view.payload_size >= 4 && view.payload_offset + 4 <= kMaxHeaderBytes;
  *group = {view.key,          1,
            group->weight + 1, view.payload_size,
            view.payload_size, has_word ? load_be32(view.header + view.payload_offset) : 0};
}

std::string TrafficSummary::describe() const {
  auto sorted = groups_;
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const Group& a, const Group& b) { return a.packets > b.packets; });
  std::string text;
  std::uint64_t rest = total_;
  for (const Group& group : std::span(sorted).first(kGroupsShown)) {
    if (group.packets == 0) break;
    rest -= group.packets;
    text += fmt::format("\n  {} packets: {}", group.packets, describe_key(group.key));
    if (!group.key.has_ports) continue;
    text += fmt::format(", payloads of {}{} bytes, the first starting 0x{:08x}", group.shortest,
                        group.longest != group.shortest ? fmt::format(" to {}", group.longest) : "",
                        group.first_word);
  }
  return rest == 0 ? text : text + fmt::format("\n  {} other packets", rest);
}

}  // namespace gpuwire::detail
