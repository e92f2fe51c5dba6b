// The rules for the top level, regions, interfaces and queues.

#include "config/validate.h"

#include <fmt/core.h>

#include "config/defaults.h"
#include "config/names.h"
#include "memory/buffer.h"
#include "net/address.h"

namespace gpuwire::detail {

bool check_range(std::uint64_t value, std::uint64_t least, std::uint64_t most,
                 const std::string& path, Problems& problems) {
  if (value < least || value > most) {
    problems.error(path, fmt::format("{} is out of range", static_cast<std::int64_t>(value)),
                   fmt::format("Give a number from {} to {}.", least, most));
  }
  return !problems.is_unsound(path);
}

bool check_filled(const std::string& text, const std::string& path, Problems& problems) {
  if (!is_placeholder(text)) return true;
  problems.warn(path, text + " is an unfilled placeholder");
  return false;
}

bool check_mac(const std::string& text, const std::string& path, Problems& problems) {
  if (!check_filled(text, path, problems)) return false;
  if (text.empty() || parse_mac(text)) return true;
  problems.error(path, "'" + text + "' is not a MAC address", "Write it like 02:00:00:00:00:01.");
  return false;
}

bool check_ipv4(const std::string& text, const std::string& path, Problems& problems) {
  if (!check_filled(text, path, problems)) return false;
  if (text.empty() || parse_ipv4(text)) return true;
  problems.error(path, "'" + text + "' is not an IPv4 address", "Write it like 192.0.2.1.");
  return false;
}

const QueueConfig* require_queue(const std::vector<QueueConfig>& queues, int id,
                                 const std::string& path, Problems& problems) {
  if (const QueueConfig* queue = find_by(queues, &QueueConfig::id, id)) return queue;
  std::vector<std::string> ids;
  ids.reserve(queues.size());
  for (const QueueConfig& queue : queues) ids.push_back(std::to_string(queue.id));
  problems.error(path, fmt::format("the interface has no queue {} in this direction", id),
                 ids.empty() ? "Add one." : suggest("", ids));
  return nullptr;
}

void check_region(const MemoryRegionConfig& region, const std::string& path, Problems& problems) {
  check_range(region.affinity, 0, 1023, path + ".affinity", problems);
  check_range(region.num_bufs, 1, std::uint64_t{1} << 26, path + ".num_bufs", problems);
  check_range(region.buf_size, 1, kMaxBufferBytes, path + ".buf_size", problems);
}

namespace {

constexpr std::uint32_t kMaxBatchSize = 1 << 20;
constexpr std::uint64_t kMaxTimeoutUs = 86'400'000'000;

std::optional<Endpoint> check_endpoint(const std::string& text, const std::string& path,
                                       Problems& problems) {
  if (text.empty() || !check_filled(text, path, problems)) return std::nullopt;
  auto endpoint = parse_endpoint(text);
  if (!endpoint && text.find('<') != std::string::npos) {
    problems.warn(path, text + " holds an unfilled placeholder");
  } else if (!endpoint) {
    problems.error(path, "'" + text + "' is not a socket address",
                   "Write it like udp://127.0.0.1:5000 or udp://[::1]:5000; the other schemes are "
                   "tcp and roce.");
  } else {
    check_filled(endpoint->host, path, problems);
  }
  return endpoint;
}

/// Returns whether the socket is, or may be, RoCE.
bool check_socket(const SocketConfig& socket, const std::string& path, Problems& problems) {
  const auto local = check_endpoint(socket.local_addr, path + ".local_addr", problems);
  const auto remote = check_endpoint(socket.remote_addr, path + ".remote_addr", problems);
  const bool roce = local ? local->scheme == "roce" : !remote || remote->scheme == "roce";
  const bool server = socket.mode == SocketMode::server;
  if (problems.is_unsound(path + ".mode")) return roce;

  if (server && (socket.local_addr.empty() || (local && local->port.value_or(0) == 0))) {
    problems.error(path + ".local_addr", "a server needs a local address with a port",
                   "Write it like udp://0.0.0.0:5000.");
  }
  const bool needs_remote = !server && (!roce || socket.local_addr.empty());
  // A UDP server may leave out the port of the host that it accepts.
  const bool needs_port = !server || !remote || remote->scheme != "udp";
  if ((needs_remote && socket.remote_addr.empty()) ||
      (remote && !roce && needs_port && remote->port.value_or(0) == 0)) {
    problems.error(path + ".remote_addr", "needs the peer's address and port",
                   "Write it like udp://127.0.0.1:5000.");
  }
  if (local && remote && local->scheme != remote->scheme) {
    problems.error(path + ".remote_addr", "has another scheme than local_addr",
                   "Use one for both.");
  }
  check_range(socket.max_payload_size.value_or(1), 1, UINT32_MAX, path + ".max_payload_size",
              problems);
  return roce;
}

void check_queue(const Config& config, const QueueConfig& queue, bool receives, bool roce,
                 const std::string& path, Problems& problems) {
  check_range(queue.id, 0, UINT16_MAX, path + ".id", problems);
  check_range(batch_size_of(queue), 1, kMaxBatchSize, path + ".batch_size", problems);
  check_range(queue.timeout_us, 0, kMaxTimeoutUs, path + ".timeout_us", problems);
  if (queue.memory_regions.empty() && !roce) {
    problems.error(path + ".memory_regions", "is missing", "Name the region for its packets.");
  }
  if (queue.memory_regions.size() > kMaxSegments) {
    problems.error(path + ".memory_regions", fmt::format("lists more than {}", kMaxSegments),
                   "Two give header-data split.");
  }
  std::optional<int> gpu;
  for (std::size_t i = 0; i < queue.memory_regions.size(); ++i) {
    const std::string at = item_path(path, "memory_regions", i);
    const auto* region = require_named(config.memory_regions, queue.memory_regions[i],
                                       "memory region", at, problems);
    if (region == nullptr || !needs_gpu(region->kind)) continue;
    if (gpu.value_or(region->affinity) != region->affinity) {
      problems.error(at, "is on another GPU than the region before it",
                     "Give both the same affinity.");
    }
    gpu = region->affinity;
  }
  if (!(queue.pacing_mbps == 0 || queue.pacing_mbps >= 0.001)) {
    problems.error(path + ".pacing_mbps", "is out of range", "Give 0 for none, or 0.001 or more.");
  }

  const auto forbid = [&](bool present, const char* key, const char* reason) {
    if (present) problems.error(child_path(path, key), reason, "Remove it.");
  };
  if (receives) {
    forbid(!queue.offloads.empty(), "offloads", "is for send queues");
    forbid(queue.pacing_mbps != 0, "pacing_mbps", "is for send queues");
  }
  if (queue.poll_mode == PollMode::direct) {
    const char* reason = "has no meaning with poll_mode: direct";
    forbid(queue.cpu_core.has_value(), "cpu_core", reason);
    forbid(queue.batch_size.has_value(), "batch_size", reason);
    forbid(queue.timeout_us != 0, "timeout_us", reason);
  }
}

void check_message_size(const Config& config, const InterfaceConfig& interface,
                        const std::string& path, Problems& problems) {
  const std::string scheme = scheme_of(interface);
  if (scheme.empty()) return;
  const std::optional<std::uint32_t> size = interface.socket_config->message_size;
  if (!size && scheme == "tcp" && !interface.rx.reorder_configs.empty()) {
    problems.error(path, "is missing, and reorder needs to know where TCP's packets end",
                   "Give the bytes in each, headers of your own included.");
  } else if (size && scheme != "tcp") {
    problems.error(path, "is for tcp://", "Remove it.");
  } else if (size && check_range(*size, 1, kMaxTcpPacketSize, path, problems)) {
    for (const QueueConfig& queue : interface.rx.queues) {
      const std::size_t longest = longest_packet(config, interface, queue);
      if (longest == 0 || *size <= longest) continue;
      problems.error(
          path, fmt::format("is more than the {} bytes that queue {} takes", longest, queue.id),
          "Raise the region's buf_size, or max_payload_size.");
    }
  }
}

void check_interface(const Config& config, const InterfaceConfig& interface,
                     const std::string& path, Problems& problems) {
  if (interface.name.empty()) problems.error(path + ".name", "is empty", "Give it a name.");
  check_filled(interface.address, path + ".address", problems);
  const bool socket = config.stream_type == StreamType::socket;
  if (!problems.is_unsound("stream_type") && socket != interface.socket_config.has_value()) {
    problems.error(path + ".socket_config",
                   socket ? "is missing" : "is not used with stream_type: raw",
                   socket ? "Add it, with mode and local_addr." : "Set stream_type: socket.");
  } else if (!interface.socket_config && interface.address.empty() &&
             config.loopback != Loopback::sw) {
    problems.error(path + ".address", "is missing",
                   "Give a PCIe address, an interface name, an IP address or 'loopback'.");
  }
  const bool roce = interface.socket_config &&
                    check_socket(*interface.socket_config, path + ".socket_config", problems);

  for (const bool receives : {true, false}) {
    const std::vector<QueueConfig>& queues = receives ? interface.rx.queues : interface.tx.queues;
    const std::string list = path + (receives ? ".rx.queues" : ".tx.queues");
    check_unique(queues, &QueueConfig::id, list, "id", problems);
    for (std::size_t i = 0; i < queues.size(); ++i) {
      check_queue(config, queues[i], receives, roce, item_path("", list, i), problems);
    }
  }
  if (interface.roce_config) {
    check_range(interface.roce_config->rx_depth, 0, kMaxRoceDepth, path + ".roce_config.rx_depth",
                problems);
  }
  check_message_size(config, interface, path + ".socket_config.message_size", problems);
  check_flows(interface, path, problems);
  check_stages(config, interface, path, problems);
}

void check_engine(const Config& config, Problems& problems) {
  if (problems.is_unsound("stream_type")) return;
  const bool socket = config.stream_type == StreamType::socket;
  const bool fits_both = config.engine == Engine::automatic || config.engine == Engine::ibverbs;
  if (!fits_both && socket != (config.engine == Engine::socket)) {
    problems.error("engine",
                   fmt::format("{} does not carry stream_type: {}", name_of(config.engine),
                               name_of(config.stream_type)),
                   "Change one of them, or leave engine out.");
  }
  if (socket && config.loopback != Loopback::none) {
    problems.error("loopback", "is for stream_type: raw", "Remove it, and use udp://127.0.0.1.");
  }
  if (config.loopback == Loopback::hw && !fits_both) {
    problems.error("loopback", "hw needs engine: ibverbs", "Set that engine, or use sw.");
  }
}

}  // namespace

void check_config(const Config& config, Problems& problems) {
  if (config.version != 1) {
    problems.error("version", fmt::format("{} is not a known version", config.version), "Use 1.");
  }
  check_engine(config, problems);
  check_range(config.tx_meta_buffers, 1, UINT32_MAX, "tx_meta_buffers", problems);
  check_range(config.rx_meta_buffers, 1, UINT32_MAX, "rx_meta_buffers", problems);

  check_unique(config.memory_regions, &MemoryRegionConfig::name, "memory_regions", "name",
               problems);
  for (std::size_t i = 0; i < config.memory_regions.size(); ++i) {
    check_region(config.memory_regions[i], item_path("", "memory_regions", i), problems);
  }

  if (config.interfaces.empty()) problems.error("interfaces", "is empty", "Add an interface.");
  check_unique(config.interfaces, &InterfaceConfig::name, "interfaces", "name", problems);
  std::set<std::string> stage_names;
  for (std::size_t i = 0; i < config.interfaces.size(); ++i) {
    const std::string path = item_path("", "interfaces", i);
    check_interface(config, config.interfaces[i], path, problems);
    const std::vector<ReorderConfig>& stages = config.interfaces[i].rx.reorder_configs;
    for (std::size_t s = 0; s < stages.size(); ++s) {
      if (!stages[s].name.empty() && stage_names.insert(stages[s].name).second) continue;
      problems.error(item_path(path, "rx.reorder_configs", s) + ".name",
                     "is empty, or another stage's name", "Give each stage its own.");
    }
  }

  if (!config.origin) return;
  for (const auto& [path, text] : config.origin->unfilled) check_filled(text, path, problems);
}

}  // namespace gpuwire::detail

std::vector<std::string> gpuwire::validate(const Config& config) {
  detail::Problems problems(config.origin);
  Config filled = config;
  detail::fill_defaults(filled);
  detail::check_config(filled, problems);
  problems.throw_if_any();
  return problems.warnings();
}
