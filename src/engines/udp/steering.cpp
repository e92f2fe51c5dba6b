#include "engines/udp/steering.h"

#include "config/derived.h"
#include "packet/flow_table.h"

namespace gpuwire::detail {
namespace {

constexpr auto kIpHeader = static_cast<std::uint32_t>(SKF_NET_OFF);

/// Appends the tests of one rule, each of which jumps past the rule when it fails.
void add_rule(std::vector<sock_filter>& program, const FlowTable::Rule& rule, std::uint32_t queue) {
  std::vector<sock_filter> code;
  std::vector<std::size_t> tests;
  const auto require = [&](std::uint16_t comparison, std::uint32_t value) {
    tests.push_back(code.size());
    code.push_back({static_cast<std::uint16_t>(BPF_JMP | comparison | BPF_K), 0, 0, value});
  };
  for (const auto& [address, at] : {std::pair(rule.ip_src, 12U), std::pair(rule.ip_dst, 16U)}) {
    if (!address) continue;
    code.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, kIpHeader + at});
    require(BPF_JEQ, *address);
  }
  for (const auto& [ports, at] : {std::pair(rule.udp_src, 0U), std::pair(rule.udp_dst, 2U)}) {
    if (!ports) continue;
    code.push_back({BPF_LD | BPF_H | BPF_IND, 0, 0, kIpHeader + at});
    require(BPF_JGE, ports->first);
    require(BPF_JGT, ports->last);
  }
  code.push_back({BPF_RET | BPF_K, 0, 0, queue});
  for (const std::size_t test : tests) {
    sock_filter& jump = code[test];
    const bool fails_if_true = BPF_OP(jump.code) == BPF_JGT;
    (fails_if_true ? jump.jt : jump.jf) = static_cast<std::uint8_t>(code.size() - test - 1);
  }
  program.insert(program.end(), code.begin(), code.end());
}

}  // namespace

std::vector<sock_filter> steering_program(const RxConfig& rx, const SocketAddress& local) {
  // Every socket of a multicast group gets every datagram.
  if (rx.queues.size() < 2 || local.family() != AF_INET || local.is_multicast()) return {};
  // The index register holds the length of the IP header throughout.
  std::vector<sock_filter> program{{BPF_LDX | BPF_B | BPF_MSH, 0, 0, kIpHeader}};
  const FlowTable table(rx);
  for (std::size_t i = 0; i < rx.flows.size(); ++i) {
    const FlowTable::Rule& rule = table.rules()[i];
    // The kernel steers a GSO or GRO train as one, and its datagrams may differ in these.
    if (rule.ip_length || rule.flex_offset) return {};
    const QueueConfig* queue = find_by(rx.queues, &QueueConfig::id, queue_of(rx.flows[i]));
    add_rule(program, rule, static_cast<std::uint32_t>(queue - rx.queues.data()));
  }
  program.push_back({BPF_RET | BPF_K, 0, 0, 0});
  if (program.size() > BPF_MAXINSNS) return {};
  return program;
}

}  // namespace gpuwire::detail
