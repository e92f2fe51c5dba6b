// The rules for flows, their matches and their actions.

#include <fmt/core.h>

#include "config/names.h"
#include "config/validate.h"
#include "net/address.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kMaxNetworkId = 0xffffff;

void check_match(const FlowMatch& match, const std::vector<FlexItemConfig>& flex_items,
                 const std::string& path, Problems& problems) {
  check_mac(match.ethernet.src, path + ".ethernet.src", problems);
  check_mac(match.ethernet.dst, path + ".ethernet.dst", problems);
  check_ipv4(match.ipv4_src, path + ".ipv4_src", problems);
  check_ipv4(match.ipv4_dst, path + ".ipv4_dst", problems);
  for (const auto& [key, ports] :
       {std::pair(".udp_src", match.udp_src), std::pair(".udp_dst", match.udp_dst)}) {
    if (ports && ports->first > ports->last) {
      problems.error(path + key, "is a falling range", "Put the lower port first.");
    }
  }
  const auto check_flex = [&](const FlexMatch& test, const std::string& at) {
    if (find_by(flex_items, &FlexItemConfig::id, test.flex_item_id) == nullptr) {
      problems.error(at + ".flex_item_id",
                     fmt::format("there is no flex item {}", test.flex_item_id),
                     "Add it to rx.flex_items.");
    }
    if ((test.val & ~test.mask) != 0)
      problems.warn(at + ".val", "has bits outside mask, which are ignored");
  };
  if (match.flex_item_id) check_flex({*match.flex_item_id, match.val, match.mask}, path);
  for (std::size_t i = 0; const FlexMatch& test : match.flex_items)
    check_flex(test, item_path(path, "flex_items", i++));
  if (!match.ecpri) return;
  if (match.udp_src || match.udp_dst || match.ipv4_len || !flex_matches_of(match).empty() ||
      !match.ipv4_src.empty() || !match.ipv4_dst.empty()) {
    problems.error(path + ".ecpri", "eCPRI frames have no IP or UDP header to match as well",
                   "Use a flow for each.");
  }
}

void check_tunnel(const TunnelConfig& tunnel, const std::string& path, Problems& problems) {
  check_mac(tunnel.outer_eth_src, path + ".outer_eth_src", problems);
  check_mac(tunnel.outer_eth_dst, path + ".outer_eth_dst", problems);
  check_ipv4(tunnel.outer_ipv4_src, path + ".outer_ipv4_src", problems);
  check_ipv4(tunnel.outer_ipv4_dst, path + ".outer_ipv4_dst", problems);
  check_range(tunnel.vni, 0, kMaxNetworkId, path + ".vni", problems);
  check_range(tunnel.tni, 0, kMaxNetworkId, path + ".tni", problems);
}

void check_queue_action(const FlowAction& action, const RxConfig& rx, const std::string& path,
                        Problems& problems) {
  if (action.id && !action.ids.empty()) {
    problems.error(path + ".ids", "cannot stand beside id",
                   "Keep id for one queue, or ids for RSS.");
  } else if (action.id) {
    require_queue(rx.queues, *action.id, path + ".id", problems);
  } else if (action.ids.empty() && !problems.is_unsound(path + ".ids")) {
    problems.error(path + ".id", "is missing", "Name the queue with id, or several with ids.");
  }
  for (std::size_t i = 0; i < action.ids.size(); ++i) {
    require_queue(rx.queues, action.ids[i], item_path(path, "ids", i), problems);
  }
}

/// `rx` is null for a sending flow.
void check_actions(const FlowConfig& flow, const RxConfig* rx, const std::string& path,
                   Problems& problems) {
  if (flow.actions.empty() && !problems.is_unsound(path + ".actions")) {
    problems.error(path + ".action", "is missing", "Add one, such as {type: queue, id: 0}.");
  }
  for (std::size_t i = 0; i < flow.actions.size(); ++i) {
    const FlowAction& action = flow.actions[i];
    const std::string at = item_path(path, "actions", i);
    if (problems.is_unsound(at + ".type")) continue;
    const bool sends =
        action.type == ActionType::vlan_push || action.type == ActionType::tunnel_encap;
    const bool last = i + 1 == flow.actions.size();
    if (sends != (rx == nullptr)) {
      problems.error(
          at + ".type",
          fmt::format("{} is for {} flows", name_of(action.type), sends ? "tx" : "rx"),
          sends ? "Use queue, vlan_pop or tunnel_decap." : "Use vlan_push or tunnel_encap.");
    } else if (rx != nullptr && last != (action.type == ActionType::queue)) {
      problems.error(at + ".type", "a receiving flow ends in exactly one queue action",
                     "Put it after vlan_pop and tunnel_decap.");
    } else if (rx != nullptr && last) {
      check_queue_action(action, *rx, at, problems);
    }
    check_range(action.vlan_id, 0, 4095, at + ".vlan_id", problems);
    check_range(action.pcp, 0, 7, at + ".pcp", problems);
    check_range(action.dei, 0, 1, at + ".dei", problems);
    if (action.tunnel) {
      check_tunnel(*action.tunnel, at + ".tunnel", problems);
    } else if (action.type == ActionType::tunnel_decap || action.type == ActionType::tunnel_encap) {
      problems.error(at + ".tunnel", "is missing", "Describe the tunnel: its type and addresses.");
    }
  }
}

/// The kernel keeps a socket's outer headers, which leaves one kind of tunnel within reach.
void check_encapsulations(const InterfaceConfig& interface, const FlowConfig& flow, bool receives,
                          const std::string& path, Problems& problems) {
  const std::size_t count = flow.actions.size() - (receives && !flow.actions.empty() ? 1 : 0);
  if (count > kMaxEncapsulations) {
    problems.error(path + ".actions",
                   fmt::format("has more than {} VLAN and tunnel actions", kMaxEncapsulations),
                   "Use fewer.");
  }
  if (count == 0 || !interface.socket_config) return;
  const std::size_t outermost = receives ? 0 : count - 1;
  const FlowAction& action = flow.actions[outermost];
  if (action.tunnel && action.tunnel->type == TunnelType::vxlan && scheme_of(interface) != "tcp")
    return;
  problems.error(item_path(path, "actions", outermost) + ".type",
                 "needs the Ethernet and IP headers, which a socket does not have",
                 "Use stream_type: raw. A UDP socket can carry vxlan.");
}

/// A socket receives on one port only, and sees no Ethernet header.
void check_reachable(const InterfaceConfig& interface, const FlowMatch& match,
                     const std::string& path, Problems& problems) {
  if (!interface.socket_config) return;
  if (!match.ethernet.src.empty() || !match.ethernet.dst.empty()) {
    problems.error(path + ".ethernet", "needs the Ethernet header, which a socket does not have",
                   "Use stream_type: raw, or match on ipv4_src.");
  }
  if (!match.udp_dst) return;
  const auto local = parse_endpoint(interface.socket_config->local_addr);
  if (!local || !local->port) return;
  if (*local->port < match.udp_dst->first || *local->port > match.udp_dst->last) {
    problems.warn(path + ".udp_dst",
                  fmt::format("cannot match on a socket that listens on port {}", *local->port));
  }
}

}  // namespace

void check_flows(const InterfaceConfig& interface, const std::string& path, Problems& problems) {
  const RxConfig& rx = interface.rx;
  check_unique(rx.flex_items, &FlexItemConfig::id, path + ".rx.flex_items", "id", problems);
  for (const bool receives : {true, false}) {
    const std::vector<FlowConfig>& flows = receives ? rx.flows : interface.tx.flows;
    const std::string list = path + (receives ? ".rx.flows" : ".tx.flows");
    check_unique(flows, &FlowConfig::id, list, "id", problems);
    for (std::size_t i = 0; i < flows.size(); ++i) {
      const std::string at = item_path("", list, i);
      check_match(flows[i].match, rx.flex_items, at + ".match", problems);
      check_actions(flows[i], receives ? &rx : nullptr, at, problems);
      check_encapsulations(interface, flows[i], receives, at, problems);
      if (!receives) continue;
      if (flows[i].actions.size() == 1)
        check_reachable(interface, flows[i].match, at + ".match", problems);
      if (flows[i].match.ecpri && queues_of(flows[i]).size() > 1) {
        problems.error(at + ".match.ecpri", "eCPRI frames have no addresses or ports for RSS",
                       "Give each queue a flow with its own pc_id.");
      }
    }
  }
  if (rx.flow_isolation && rx.flows.empty() && !rx.queues.empty()) {
    problems.warn(path + ".rx.flow_isolation",
                  "is true and there is no flow, so nothing arrives until one is added");
  }
}

}  // namespace gpuwire::detail
