// Flow rules, and the wire between the two ports.

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>

#include "model.h"
#include "toeplitz.h"

namespace gpuwire::test::nic {
namespace {

template <class Fields>
bool agrees(const Fields& seen, const Fields& value, const Fields& mask) {
  const auto bytes = [](const Fields& fields) { return std::as_bytes(std::span(&fields, 1)); };
  for (std::size_t i = 0; i < sizeof(Fields); ++i) {
    if (((bytes(seen)[i] ^ bytes(value)[i]) & bytes(mask)[i]) != std::byte{0}) return false;
  }
  return true;
}

bool matches(const ibv_flow_spec& spec, Bytes frame) {
  frame.resize(std::max<std::size_t>(frame.size(), 128));
  const std::size_t type_at = frame[12] == 0x81 && frame[13] == 0 ? 16 : 12;
  const int type = frame[type_at] << 8 | frame[type_at + 1];
  const std::uint8_t* const ip = &frame[type_at + 2];
  if (spec.hdr.type == IBV_FLOW_SPEC_ACTION_TAG) return true;
  if (spec.hdr.type == IBV_FLOW_SPEC_ETH) {
    ibv_flow_eth_filter seen{};
    std::memcpy(seen.dst_mac, &frame[0], 6);
    std::memcpy(seen.src_mac, &frame[6], 6);
    std::memcpy(&seen.ether_type, &frame[type_at], 2);
    return agrees(seen, spec.eth.val, spec.eth.mask);
  }
  if (spec.hdr.type == IBV_FLOW_SPEC_IPV4_EXT) {
    ibv_flow_ipv4_ext_filter seen{.proto = ip[9]};
    std::memcpy(&seen.src_ip, ip + 12, 4);
    std::memcpy(&seen.dst_ip, ip + 16, 4);
    return type == 0x0800 && agrees(seen, spec.ipv4_ext.val, spec.ipv4_ext.mask);
  }
  if (spec.hdr.type == IBV_FLOW_SPEC_IPV6)
    return type == 0x86dd && ((ip[6] ^ spec.ipv6.val.next_hdr) & spec.ipv6.mask.next_hdr) == 0;
  const std::uint8_t* const udp = ip + (type == 0x0800 ? (ip[0] & 15) * 4 : 40);
  ibv_flow_tcp_udp_filter seen{};
  std::memcpy(&seen.src_port, udp, 2);
  std::memcpy(&seen.dst_port, udp + 2, 2);
  return ip[type == 0x0800 ? 9 : 6] == 17 && agrees(seen, spec.tcp_udp.val, spec.tcp_udp.mask);
}

Pair& receiver_of(Pair& pair, const Bytes& frame) {
  if (pair.table == nullptr) return pair;
  std::uint32_t hash = 0;
  if (!pair.rss_key.empty()) {
    const std::uint8_t* const ip = &frame[frame[12] == 0x81 ? 18 : 14];
    const std::uint8_t* const udp = ip + std::size_t{4} * (ip[0] & 15);
    Bytes fields(ip + 12, ip + 20);
    fields.insert(fields.end(), udp, udp + 4);
    hash = toeplitz(pair.rss_key, fields);
  }
  return pair.table->entries[hash % pair.table->entries.size()]->receiver;
}

std::size_t size_of(ibv_flow_spec_type type) {
  return type == IBV_FLOW_SPEC_ETH          ? sizeof(ibv_flow_spec_eth)
         : type == IBV_FLOW_SPEC_IPV4_EXT   ? sizeof(ibv_flow_spec_ipv4_ext)
         : type == IBV_FLOW_SPEC_IPV6       ? sizeof(ibv_flow_spec_ipv6)
         : type == IBV_FLOW_SPEC_UDP        ? sizeof(ibv_flow_spec_tcp_udp)
         : type == IBV_FLOW_SPEC_ACTION_TAG ? sizeof(ibv_flow_spec_action_tag)
                                            : 0;
}

}  // namespace

ibv_flow* create_flow(ibv_qp* pair, ibv_flow_attr* wanted) {
  const Locked nic;
  auto rule = std::make_unique<Rule>();
  const auto* const start = reinterpret_cast<const std::uint8_t*>(wanted);
  std::size_t at = sizeof *wanted;
  while (rule->specs.size() < wanted->num_of_specs) {
    ibv_flow_spec& spec = rule->specs.emplace_back();
    std::memcpy(&spec.hdr, start + at, sizeof spec.hdr);
    if (!nic->require(spec.hdr.size == size_of(spec.hdr.type), "a specification has its size"))
      return refuse<ibv_flow>(EINVAL);
    std::memcpy(&spec, start + at, spec.hdr.size);
    at += spec.hdr.size;
    if (spec.hdr.type == IBV_FLOW_SPEC_ACTION_TAG) rule->mark = spec.flow_tag.tag_id;
  }
  if (!nic->require(at == wanted->size && wanted->port == 1 && wanted->priority < 8 &&
                        wanted->type == IBV_FLOW_ATTR_NORMAL && pair->qp_type == IBV_QPT_RAW_PACKET,
                    "a rule is well formed"))
    return refuse<ibv_flow>(EINVAL);
  rule->context = pair->context;
  rule->priority = wanted->priority;
  rule->pair = static_cast<Pair*>(pair);
  ++rule->pair->rules;
  ++nic->counts.objects;
  return *nic->rules.insert(rule.release()).first;
}

int destroy_flow(ibv_flow* handle) {
  const Locked nic;
  const std::unique_ptr<Rule> rule(static_cast<Rule*>(handle));
  --rule->pair->rules;
  --nic->counts.objects;
  nic->rules.erase(rule.get());
  return 0;
}

void Model::send_frame(const Pair& from, const Bytes& frame) {
  require(frame.size() <= kMtu + 18, "a frame fits the MTU");
  const int own = port_of(from.context);
  const bool turns_back = Bytes(frame.begin(), frame.begin() + 6) ==
                          Bytes{2, 0, 0, 0, 5, static_cast<std::uint8_t>(own)};
  const int port = turns_back ? own : 1 - own;
  const Rule* best = nullptr;
  for (const Rule* rule : rules) {
    if (port_of(rule->context) == port && (best == nullptr || rule->priority < best->priority) &&
        std::all_of(rule->specs.begin(), rule->specs.end(),
                    [&](auto& spec) { return matches(spec, frame); }))
      best = rule;
  }
  if (best == nullptr || (turns_back && !best->pair->hears_own_port)) {
    ++counts.left_to_kernel;
  } else if (Pair& receiver = receiver_of(*best->pair, frame); receiver.receives.empty()) {
    // Renamed into place, since a reader must never see it empty.
    const auto file = folder / devices.at(port).name / "ports/1/hw_counters/out_of_buffer";
    std::ofstream(folder / "next") << ++drops.at(port) << "\n";
    std::filesystem::rename(folder / "next", file);
  } else {
    counts.receiving_pairs += std::exchange(receiver.has_received, true) ? 0 : 1;
    counts.marked += best->mark != 0 ? 1 : 0;
    deliver(receiver, frame, std::nullopt, best->mark);
  }
}

}  // namespace gpuwire::test::nic
