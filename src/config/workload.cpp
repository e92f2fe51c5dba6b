#include "config/workload.h"

#include <fmt/core.h>

#include <map>

#include "config/derived.h"
#include "config/validate.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kLeastHeader = 42;
constexpr std::uint32_t kMaxShuffle = 1 << 20;

/// Finds each section's queue. One without queue_id takes its interface's next queue.
template <class Section, class Side>
std::vector<const QueueConfig*> resolve_queues(std::vector<Section>& sections, const Config& config,
                                               Side InterfaceConfig::* side, Problems& problems) {
  std::vector<const QueueConfig*> queues;
  std::map<std::string, std::size_t> used;
  for (Section& section : sections) {
    const QueueConfig*& queue = queues.emplace_back(nullptr);
    const auto* interface = require_named(config.interfaces, section.interface_name, "interface",
                                          section.path + ".interface_name", problems);
    if (interface == nullptr) continue;
    const std::vector<QueueConfig>& choices = (interface->*side).queues;
    const std::size_t order = used[interface->name]++;
    if (!section.queue_id) section.queue_id = order < choices.size() ? choices[order].id : order;
    queue = require_queue(choices, *section.queue_id, section.path + ".queue_id", problems);
  }
  return queues;
}

void check_sender(const BenchTx& tx, const QueueConfig* queue, const Config& config,
                  Problems& problems) {
  const auto at = [&](std::string_view key) { return child_path(tx.path, key); };
  check_mac(tx.eth_src_addr, at("eth_src_addr"), problems);
  check_mac(tx.eth_dst_addr, at("eth_dst_addr"), problems);
  check_ipv4(tx.ip_src_addr, at("ip_src_addr"), problems);
  check_ipv4(tx.ip_dst_addr, at("ip_dst_addr"), problems);
  check_range(tx.header_size, kLeastHeader, kMaxPacketSize, at("header_size"), problems);
  check_range(tx.batch_size.value_or(1), 1, UINT32_MAX, at("batch_size"), problems);
  check_range(tx.impair.shuffle, 0, kMaxShuffle, at("impair.shuffle"), problems);
  for (const auto& [key, chance] : {std::pair("impair.loss", tx.impair.loss),
                                    std::pair("impair.duplicate", tx.impair.duplicate)}) {
    if (chance < 0 || chance > 1) {
      problems.error(at(key), "is not a probability", "Give a number from 0 to 1; 0.01 is 1%.");
    }
  }
  if (tx.sequence_number_offset && *tx.sequence_number_offset + 4 > tx.payload_size &&
      !problems.is_unsound(at("payload_size"))) {
    problems.error(at("sequence_number_offset"), "puts the 4-byte counter past the payload",
                   "Lower it, or raise payload_size.");
  }
  if (queue == nullptr || problems.is_unsound(at("header_size"))) return;

  const InterfaceConfig& interface =
      *find_by(config.interfaces, &InterfaceConfig::name, tx.interface_name);
  const std::size_t size =
      tx.header_size + tx.payload_size - (sends_frames(interface) ? 0 : kLeastHeader);
  std::size_t room = longest_packet(config, interface, *queue);
  if (scheme_of(interface) == "udp") room = std::min(room, kMaxDatagramSize);
  if (room != 0 && size > room) {
    problems.error(at("payload_size"),
                   fmt::format("makes packets of {} bytes, and the queue takes {}", size, room),
                   "Lower it, or raise the region's buf_size or max_payload_size.");
  }
}

/// A section drives the first socket of its mode, preferring one that has its server_port.
void resolve_socket(BenchMessages& section, const Config& config, Problems& problems) {
  const InterfaceConfig* chosen = nullptr;
  for (const InterfaceConfig& interface : config.interfaces) {
    const auto& socket = interface.socket_config;
    if (!socket || (socket->mode == SocketMode::server) != section.server) continue;
    const std::string scheme = scheme_of(interface);
    if (section.is_rdma() && !scheme.empty() && scheme != "roce") continue;
    const auto server = parse_endpoint(section.server ? socket->local_addr : socket->remote_addr);
    const bool exact = server && server->port == section.server_port;
    if (chosen == nullptr || exact) chosen = &interface;
    if (exact) break;
  }
  if (chosen == nullptr && section.is_rdma()) {
    return problems.warn(section.path, "is left out, since no interface is that end of RoCE");
  }
  if (chosen == nullptr) {
    problems.error(section.path,
                   fmt::format("no interface is a socket {}", section.server ? "server" : "client"),
                   "Add one, or remove this section.");
    return;
  }
  section.interface_name = chosen->name;
  for (const auto& [key, wanted, queues] :
       {std::tuple("send", section.send, &chosen->tx.queues),
        std::tuple("receive", section.receive, &chosen->rx.queues)}) {
    if (!wanted || !queues->empty()) continue;
    problems.error(child_path(section.path, key),
                   fmt::format("interface '{}' has no queue for that", chosen->name),
                   "Add one, or set this to false.");
  }
  std::size_t room = section.send && !chosen->tx.queues.empty()
                         ? longest_packet(config, *chosen, chosen->tx.queues[0])
                         : 0;
  if (room == 0) room = kMaxTcpPacketSize;
  if (scheme_of(*chosen) == "udp") room = std::min(room, kMaxDatagramSize);
  check_range(section.message_size, 1, room, section.path + ".message_size", problems);
}

/// An rdma_bench section says what DAQIRI's benchmark tells its library at run time.
void complete_interface(const BenchMessages& section, Config& config) {
  InterfaceConfig& interface =
      *find_by(config.interfaces, &InterfaceConfig::name, section.interface_name);
  SocketConfig& socket = *interface.socket_config;
  const auto remote = parse_endpoint(socket.remote_addr);
  if (!section.server && (socket.remote_addr.empty() || (remote && !remote->port)) &&
      (remote || !section.server_address.empty()) && section.server_port != 0) {
    socket.remote_addr =
        Endpoint{"roce", remote ? remote->host : section.server_address, section.server_port}
            .to_string();
  }
  if (!section.server && socket.local_addr.empty() && !section.client_address.empty())
    socket.local_addr = Endpoint{"roce", section.client_address, std::nullopt}.to_string();
  if (!socket.max_payload_size)
    socket.max_payload_size = std::clamp<std::uint64_t>(section.message_size, 1, kMaxTcpPacketSize);
  if (!interface.roce_config) interface.roce_config.emplace();
  if (section.receive && section.rx_depth != 0)
    interface.roce_config->rx_depth = std::min(section.rx_depth, kMaxRoceDepth);
  if (!section.send || section.tx_depth == 0 || interface.tx.queues.empty()) return;
  // A burst's messages are in flight together, and a queue needs two bursts.
  QueueConfig& queue = interface.tx.queues[0];
  const MemoryRegionConfig* region =
      queue.memory_regions.empty() ? nullptr : find_region(config, queue.memory_regions[0]);
  if (region != nullptr && queue.poll_mode == PollMode::indirect)
    queue.batch_size =
        std::clamp<std::size_t>(region->num_bufs / 2, 1, std::min(section.tx_depth, kMaxRoceDepth));
}

}  // namespace

void resolve_workload(Workload& workload, Config& config, Problems& problems) {
  if (!workload.messages.empty()) name_default_regions(config);
  for (BenchMessages& section : workload.messages) {
    resolve_socket(section, config, problems);
    if (section.is_rdma() && !section.interface_name.empty()) complete_interface(section, config);
  }
  std::erase_if(workload.messages, [](auto& section) { return section.interface_name.empty(); });
  resolve_queues(workload.rx, config, &InterfaceConfig::rx, problems);
  const auto queues = resolve_queues(workload.tx, config, &InterfaceConfig::tx, problems);
  for (std::size_t i = 0; i < queues.size(); ++i) {
    check_sender(workload.tx[i], queues[i], config, problems);
  }
  if (!workload.quantize) return;
  const BenchQuantize& wanted = *workload.quantize;
  for (const InterfaceConfig& interface : config.interfaces) {
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      const auto& types = stage.data_types;
      if (!types || wanted.input_type.value_or(types->input_type) != types->input_type ||
          wanted.output_type.value_or(types->output_type) != types->output_type ||
          wanted.endianness.value_or(types->endianness) != types->endianness) {
        problems.warn("bench_reorder_quantize",
                      fmt::format("differs from the data_types of '{}', which apply", stage.name));
      }
    }
  }
}

}  // namespace gpuwire::detail
