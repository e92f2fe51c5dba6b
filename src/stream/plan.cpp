#include "stream/plan.h"

#include <fmt/core.h>

#include <array>
#include <fstream>
#include <set>

#include "base/thread.h"
#include "config/names.h"
#include "config/validate.h"
#include "engines/socket_address.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "reorder/stage.h"

namespace gpuwire::detail {
namespace {

bool has_nic(const std::string& address) {
  const auto pci = parse_pci_address(address);
  if (!pci) return find_interface(address) != 0;
  std::string device_class;
  std::ifstream("/sys/bus/pci/devices/" + *pci + "/class") >> device_class;
  return device_class.starts_with("0x02");
}

bool is_unused(const InterfaceConfig& interface) {
  return interface.rx.queues.empty() && interface.tx.queues.empty();
}

class Planner {
 public:
  Planner(const Config& config, const StreamOptions& options, bool surveying, Notes& notes)
      : plan_{config, std::vector(config.interfaces.size(), EngineKind::none), {}},
        config_(plan_.config),
        options_(options),
        surveying_(surveying),
        notes_(notes) {}

  Plan make() {
    select_queues();
    // What --portable cannot cure comes first, so that its mention is never a false lead.
    for_each_interface(
        [&](auto& interface, auto& path, auto&) { refuse_features(interface, path); });
    require_values();
    for_each_interface(
        [&](InterfaceConfig& interface, const std::string& path, EngineKind& engine) {
          fit_reorder_engines(interface, path);
          engine = choose_engine(interface, path);
        });
    fit_regions();
    for_each_interface([&](InterfaceConfig& interface, const std::string&, EngineKind) {
      for (ReorderConfig& stage : interface.rx.reorder_configs) fit_backend(interface.rx, stage);
      for (const QueueConfig& queue : interface.rx.queues) check_core(queue.cpu_core, notes_);
      for (const QueueConfig& queue : interface.tx.queues) check_core(queue.cpu_core, notes_);
    });
    return std::move(plan_);
  }

 private:
  template <class Visit>
  void for_each_interface(Visit visit) {
    for (std::size_t i = 0; i < config_.interfaces.size(); ++i) {
      const std::string path = item_path("", "interfaces", i);
      if (!is_unused(config_.interfaces[i])) visit(config_.interfaces[i], path, plan_.engines[i]);
    }
  }

  std::string where(std::string_view path) const { return locate(config_.origin.get(), path); }

  void refuse(const Error& error) {
    if (!surveying_) throw error;
    notes_.warn(error.what());
  }

  /// Fails with `error`, unless the run is portable.
  void substitute(const Error& error, const std::string& substitution) {
    if (options_.portable) {
      plan_.substitutions.push_back(substitution);
    } else {
      refuse(error);
    }
  }

  /// Placeholders already have a warning from validation.
  void substitute_placeholder(std::string_view path, const std::string& text,
                              const std::string& stand_in) {
    if (surveying_) return;
    substitute(unfilled(config_, path, text,
                        "Fill it in, or run with --portable to use " + stand_in + "."),
               fmt::format("{}: {} for the placeholder {}", path, stand_in, text));
  }

  void select_queues() {
    const bool from_capture = !options_.pcap.empty();
    const InterfaceConfig* fed = nullptr;
    for (const InterfaceConfig& interface : config_.interfaces) {
      const bool better = fed == nullptr || (fed->rx.reorder_configs.empty() &&
                                             !interface.rx.reorder_configs.empty());
      if (!interface.rx.queues.empty() && better) fed = &interface;
    }
    for (InterfaceConfig& interface : config_.interfaces) {
      if (from_capture && &interface != fed && !interface.rx.queues.empty()) {
        notes_.warn(fmt::format("the capture feeds interface '{}'; '{}' receives nothing",
                                fed->name, interface.name));
        interface.rx = {};
      }
      if (options_.direction == Direction::tx) interface.rx = {};
      if (options_.direction == Direction::rx || from_capture) interface.tx = {};
    }
    if (!std::all_of(config_.interfaces.begin(), config_.interfaces.end(), is_unused)) return;
    const bool sends = options_.direction == Direction::tx;
    const bool receives = options_.direction == Direction::rx || from_capture;
    refuse(Error(Layer::config,
                 fmt::format("{}: there is no {}queue to run", where("interfaces"),
                             sends      ? "send "
                             : receives ? "receive "
                                        : ""),
                 "Add one under rx.queues or tx.queues, or change --mode."));
  }

  void refuse_features(const InterfaceConfig& interface, const std::string& path) {
    const auto lacks = [&](bool used, const std::string& at, std::string_view feature) {
      if (used) refuse(unsupported(config_, at, feature));
    };
    lacks(interface.rx.hardware_timestamps, path + ".rx.hardware_timestamps",
          "hardware_timestamps");
    lacks(interface.tx.accurate_send, path + ".tx.accurate_send", "accurate_send");
    for (const bool receives : {true, false}) {
      const std::string side = path + (receives ? ".rx" : ".tx");
      const auto& queues = receives ? interface.rx.queues : interface.tx.queues;
      for (std::size_t i = 0; i < queues.size(); ++i) {
        const std::string at = item_path(side, "queues", i);
        lacks(queues[i].memory_regions.size() > 1, at + ".memory_regions", "header-data split");
        lacks(queues[i].poll_mode == PollMode::direct, at + ".poll_mode", "poll_mode: direct");
      }
      const auto& flows = receives ? interface.rx.flows : interface.tx.flows;
      for (std::size_t i = 0; i < flows.size(); ++i) {
        const std::string at = item_path(side, "flows", i);
        lacks(flows[i].match.ecpri.has_value(), at + ".match.ecpri", "matching ecpri");
        for (const FlowAction& action : flows[i].actions) {
          lacks(action.ids.size() > 1, at + ".actions", "RSS over several queue ids");
          lacks(
              action.type != ActionType::queue, at + ".actions",
              fmt::format("{}{}", name_of(action.type),
                          action.tunnel ? fmt::format(" ({})", name_of(action.tunnel->type)) : ""));
        }
      }
    }
    if (!interface.socket_config || !options_.pcap.empty()) return;
    const SocketConfig& socket = *interface.socket_config;
    const auto endpoint =
        parse_endpoint(socket.local_addr.empty() ? socket.remote_addr : socket.local_addr);
    if (endpoint)
      lacks(endpoint->scheme != "udp", path + ".socket_config", endpoint->scheme + "://");
    lacks(config_.engine == Engine::ibverbs && endpoint && endpoint->scheme == "udp", "engine",
          "engine: ibverbs");
  }

  /// Placeholders for which nothing can stand in.
  void require_values() {
    const auto require = [&](const std::string& path, const std::string& text) {
      if (surveying_) return;
      throw unfilled(config_, path, text,
                     "Fill it in, or give it with --set; --portable cannot choose this value.");
    };
    for_each_interface([&](const InterfaceConfig& interface, const std::string& path, EngineKind) {
      for (std::size_t i = 0; i < interface.rx.flows.size(); ++i) {
        const FlowMatch& match = interface.rx.flows[i].match;
        const std::string at = item_path(path, "rx.flows", i) + ".match.ipv4_";
        // Without its address, the flow matches any.
        if (is_placeholder(match.ipv4_src))
          substitute_placeholder(at + "src", match.ipv4_src, "any address");
        if (is_placeholder(match.ipv4_dst))
          substitute_placeholder(at + "dst", match.ipv4_dst, "any address");
      }
    });
    if (!config_.origin) return;
    for (const auto& [path, text] : config_.origin->unfilled) {
      const bool harmless = path.ends_with("_core") || (path.starts_with("bench_") && !sends());
      if (!harmless) require(path, text);
    }
  }

  bool sends() const { return options_.pcap.empty() && options_.direction != Direction::rx; }

  void fit_reorder_engines(InterfaceConfig& interface, const std::string& path) {
    for (std::size_t i = 0; ReorderConfig & stage : interface.rx.reorder_configs) {
      const std::string at = item_path(path, "rx.reorder_configs", i++) + ".reorder_engine";
      if (stage.reorder_engine != ReorderEngine::hw) continue;
      substitute(Error(Layer::build,
                       where(at) + ": reorder_engine: hw, placement by the NIC, is not supported",
                       "Use sw, which gives the same batches; --portable substitutes it."),
                 fmt::format("reorder '{}': reorder_engine sw for hw", stage.name));
      stage.reorder_engine = ReorderEngine::sw;
    }
  }

  EngineKind choose_engine(InterfaceConfig& interface, const std::string& path) {
    if (!options_.pcap.empty()) return EngineKind::capture;
    if (interface.socket_config) {
      fit_socket(interface, path);
      return EngineKind::udp;
    }
    if (config_.loopback == Loopback::sw || lower_case(interface.address) == "loopback") {
      return EngineKind::loopback;
    }
    const std::string at = path + ".address";
    if (is_placeholder(interface.address)) {
      substitute_placeholder(at, interface.address, "software loopback");
    } else if (!has_nic(interface.address)) {
      substitute(
          Error(Layer::device,
                fmt::format("{}: this machine has no NIC at {}", where(at), interface.address),
                "Correct the address, or run with --portable to use software loopback."),
          fmt::format("{}: software loopback for the absent NIC {}", at, interface.address));
    } else if (config_.loopback == Loopback::hw) {
      substitute(Error(Layer::build, unsupported(config_, "loopback", "loopback: hw").what(),
                       "Use sw; --portable substitutes it."),
                 fmt::format("{}: software loopback for loopback: hw", at));
    } else {
      const bool chosen = config_.engine != Engine::automatic;
      refuse(unsupported(config_, chosen ? "engine" : at,
                         chosen ? fmt::format("engine: {}", name_of(config_.engine))
                                : "raw Ethernet on a NIC (dpdk, ibverbs, af_xdp or af_packet)"));
    }
    return EngineKind::loopback;
  }

  void fit_socket(InterfaceConfig& interface, const std::string& path) {
    SocketConfig& socket = *interface.socket_config;
    for (const auto& [key, uri] : {std::pair(".local_addr", &socket.local_addr),
                                   std::pair(".remote_addr", &socket.remote_addr)}) {
      if (uri->find('<') == std::string::npos) continue;
      const std::string at = path + ".socket_config" + key;
      auto endpoint = parse_endpoint(is_placeholder(*uri) ? uri->substr(1, uri->size() - 2) : *uri);
      if (!endpoint || endpoint->scheme != "udp" || !endpoint->port) {
        if (surveying_) continue;
        throw unfilled(config_, at, *uri,
                       "Fill it in; --portable can choose a host, but not a port.");
      }
      endpoint->host = "127.0.0.1";
      substitute_placeholder(at, *uri, endpoint->to_string());
      *uri = endpoint->to_string();
    }
    for (std::size_t i = 0; const ReorderConfig& stage : interface.rx.reorder_configs) {
      const std::string at = item_path(path, "rx.reorder_configs", i++);
      if (stage.offset_base != OffsetBase::frame || lowest_offset(stage) >= kPlainHeaderBytes)
        continue;
      refuse(Error(
          Layer::config,
          fmt::format("{}: reads byte {} of the frame, and a socket has nothing before byte {}",
                      where(at), lowest_offset(stage), kPlainHeaderBytes),
          "To count offsets from the UDP payload, set offset_base: udp_payload."));
    }
  }

  /// Returns the GPU to use instead of `gpu`, if there is any.
  std::optional<int> fit_gpu(int gpu, const std::string& user, std::string_view without) {
    try {
      require_gpu(gpu, user);
      return gpu;
    } catch (const Error& error) {
      const bool other = gpu_count() > 0;
      substitute(error, fmt::format("{}: {}", user,
                                    other ? fmt::format("GPU 0 for GPU {}", gpu) : without));
      return other ? std::optional(0) : std::nullopt;
    }
  }

  void fit_regions() {
    std::set<std::string> used;
    for (const InterfaceConfig& interface : config_.interfaces) {
      for (const auto* queues : {&interface.rx.queues, &interface.tx.queues}) {
        for (const QueueConfig& queue : *queues) {
          used.insert(queue.memory_regions.begin(), queue.memory_regions.end());
        }
      }
      for (const ReorderConfig& stage : interface.rx.reorder_configs)
        used.insert(stage.memory_region);
    }
    for (MemoryRegionConfig& region : config_.memory_regions) {
      if (!used.contains(region.name) || !needs_gpu(region.kind)) continue;
      const auto gpu = fit_gpu(region.affinity, fmt::format("region '{}'", region.name),
                               fmt::format("host memory for {}", name_of(region.kind)));
      region.affinity = gpu.value_or(0);
      if (!gpu) region.kind = MemoryKind::host;
    }
  }

  void fit_backend(const RxConfig& rx, ReorderConfig& stage) {
    const QueueConfig* queue = queue_of(rx, stage);
    const MemoryRegionConfig* output = find_region(config_, stage.memory_region);
    if (queue == nullptr || queue->memory_regions.empty()) return;  // Only in a survey.
    const MemoryKind packets = find_region(config_, queue->memory_regions.back())->kind;
    stage.reorder_type = choose_backend(stage.reorder_type, packets, output->kind);
    if (stage.reorder_type == ReorderType::gpu &&
        !fit_gpu(0, fmt::format("reorder '{}'", stage.name), "the CPU for the GPU")) {
      stage.reorder_type = ReorderType::cpu;
    }
  }

  Plan plan_;
  Config& config_;
  StreamOptions options_;
  bool surveying_;
  Notes& notes_;
};

}  // namespace

std::string_view name_of(EngineKind kind) {
  return std::array{"none", "loopback", "udp", "capture"}.at(static_cast<std::size_t>(kind));
}

Plan make_plan(const Config& config, const StreamOptions& options, Notes& notes) {
  for (const std::string& warning : validate(config)) notes.warn(warning);
  return Planner(config, options, false, notes).make();
}

void survey(const Config& config, Notes& notes) {
  Planner(config, {}, true, notes).make();
  check_core(config.master_core, notes);
}

void check_core(std::optional<int> core, Notes& notes) {
  if (core && !core_is_allowed(*core)) {
    notes.warn(fmt::format("CPU core {} is not available; its thread is not pinned", *core));
  }
}

Error unfilled(const Config& config, std::string_view path, std::string_view text,
               const std::string& advice) {
  return {Layer::config,
          fmt::format("{}: {} is an unfilled placeholder", locate(config.origin.get(), path), text),
          advice};
}

Error unsupported(const Config& config, std::string_view path, std::string_view feature) {
  return {Layer::build,
          fmt::format("{}: {} is not supported by this version", locate(config.origin.get(), path),
                      feature),
          "docs/support.md lists what runs."};
}

}  // namespace gpuwire::detail
