#include "inspect/config_text.h"

#include <fmt/core.h>

#include "base/text.h"
#include "net/address.h"

namespace gpuwire::detail {
namespace {

constexpr std::string_view kConfig =
    R"(# Reorders UDP {source} -> {destination}, as `gpuwire inspect` found it.
# For a GPU, add `reorder_type: gpu` to the stage. To receive live, put your address in local_addr.
gpuwire:
  cfg:
    version: 1
    interfaces:
    - socket_config: {{mode: server, local_addr: "udp://127.0.0.1:{port}"}}
      rx:
{flex_items}        flows:
        - {{id: 1, match: {{{match}}}}}
        reorder_configs:
        - name: samples
          {keys}
)";

constexpr std::string_view kEcpriConfig =
    R"(# Reorders eCPRI over Ethernet, as `gpuwire inspect` found it.
# For a GPU, add `reorder_type: gpu` to the stage. To receive live, put your NIC in address.
gpuwire:
  cfg:
    version: 1
    interfaces:
    - address: loopback
      rx:
        flows:
        - {{id: 1, match: {{ecpri: {{msg_type: 0}}}}}}
        reorder_configs:
        - name: samples
          {}
)";

/// No more than it takes to tell the group from the other flows.
std::string match_of(const FlowGroup& group, const std::optional<Selector>& selector,
                     const std::vector<SurveyedFlow>& all) {
  const FlowKey& key = group.front()->key;
  std::vector<FlowKey> flows_on_port;
  for (const SurveyedFlow& other : all) {
    if (other.key.has_ports && other.key.dst_port == key.dst_port)
      flows_on_port.push_back(other.key);
  }
  std::vector<std::string> parts{fmt::format("udp_dst: {}", key.dst_port)};
  const auto add_if_it_helps = [&](auto FlowKey::* field, const std::string& part) {
    if (std::erase_if(flows_on_port,
                      [&](const FlowKey& other) { return other.*field != key.*field; }) != 0)
      parts.push_back(part);
  };
  if (group.size() == 1) {
    if (key.has_ipv4) add_if_it_helps(&FlowKey::ip_src, "ipv4_src: " + format_ipv4(key.ip_src));
    add_if_it_helps(&FlowKey::src_port, fmt::format("udp_src: {}", key.src_port));
  }
  if (key.has_ipv4) add_if_it_helps(&FlowKey::ip_dst, "ipv4_dst: " + format_ipv4(key.ip_dst));
  if (selector)
    parts.push_back(fmt::format("flex_item_id: 0, val: 0x{:08x}, mask: 0x{:08x}", selector->value,
                                selector->mask));
  return join(parts);
}

}  // namespace

std::string config_for(const FlowGroup& group, const Proposal& proposal,
                       const std::vector<SurveyedFlow>& all) {
  const SurveyedFlow& flow = *group.front();
  if (!flow.key.has_ports) return fmt::format(kEcpriConfig, join(proposal.keys, "\n          "));
  const std::string flex_items =
      proposal.selector ? fmt::format("        flex_items:\n        - {{id: 0, offset: {}}}\n",
                                      proposal.selector->offset)
                        : "";
  return fmt::format(
      kConfig,
      fmt::arg("source",
               group.size() == 1 ? flow.source : fmt::format("from {} senders", group.size())),
      fmt::arg("destination", flow.destination), fmt::arg("port", flow.key.dst_port),
      fmt::arg("flex_items", flex_items),
      fmt::arg("match", match_of(group, proposal.selector, all)),
      fmt::arg("keys", join(proposal.keys, "\n          ")));
}

}  // namespace gpuwire::detail
