#include "stream/plan/plan.h"

#include <fmt/core.h>

#include <array>
#include <set>

#include "base/thread.h"
#include "config/defaults.h"
#include "config/names.h"
#include "config/validate.h"
#include "engines/af_packet/packet_link.h"
#include "memory/buffer.h"
#include "memory/gpu.h"
#include "memory/supplied_memory.h"
#include "reorder/stage.h"
#include "stream/plan/raw_engine.h"
#include "stream/plan/selection.h"
#include "verbs/device.h"

namespace gpuwire::detail {
namespace {

class Planner {
 public:
  Planner(Plan& plan, const StreamOptions& options, bool surveying, Diagnostics& diagnostics)
      : plan_(plan),
        config_(plan.config),
        options_(options),
        surveying_(surveying),
        diagnostics_(diagnostics) {}

  void make() {
    select_queues(plan_, options_, diagnostics_);
    require_queue_to_run();
    // What --portable cannot cure comes first, so that its mention is never a false lead.
    for_each_interface([&](auto& interface, auto& path, auto&) { require_rdma(interface, path); });
    require_values();
    for_each_interface([&](InterfaceConfig& interface, const std::string& path,
                           EngineKind& engine) { engine = choose_engine(interface, path); });
    fit_queues();
    take_supplied_memory();
  }

  void fit_queues() {
    name_default_regions(config_);
    if (config_.memory_regions.empty() &&
        std::any_of(config_.interfaces.begin(), config_.interfaces.end(), has_queues)) {
      refuse(Error(Layer::config, where("memory_regions") + ": the queues have no region to use",
                   "Add one."));
    }
    for_each_interface([&](auto& interface, auto& path, auto&) { fit_flows(interface, path); });
    fit_regions();
    for_each_interface([&](InterfaceConfig& interface, auto&, auto&) {
      for (ReorderConfig& stage : interface.rx.reorder_configs) {
        fit_backend(interface.rx, stage);
        check_core(stage.cpu_core, diagnostics_);
      }
      for (const QueueConfig& queue : interface.rx.queues) check_core(queue.cpu_core, diagnostics_);
      for (const QueueConfig& queue : interface.tx.queues) check_core(queue.cpu_core, diagnostics_);
    });
  }

 private:
  /// Those that start.
  template <class Visit>
  void for_each_interface(Visit visit) {
    for (std::size_t i = 0; i < config_.interfaces.size(); ++i) {
      const std::string path = item_path("", "interfaces", i);
      if (plan_.engines[i] != EngineKind::none)
        visit(config_.interfaces[i], path, plan_.engines[i]);
    }
  }

  std::string where(std::string_view path) const { return locate(config_.origin.get(), path); }

  void refuse(const Error& error) {
    if (!surveying_) throw error;
    diagnostics_.warn(error.what());
  }

  /// Fails with `error`, unless the run is portable.
  void substitute(const Error& error, const std::string& substitution) {
    if (options_.portable) {
      plan_.substitute(substitution);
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

  void require_queue_to_run() {
    if (std::count(plan_.engines.begin(), plan_.engines.end(), EngineKind::loopback) != 0) return;
    const bool receives = options_.direction == Direction::rx || !options_.pcap.empty();
    refuse(no_queue_to_run(config_, options_.direction == Direction::tx ? "send "
                                    : receives                          ? "receive "
                                                                        : ""));
  }

  void require_rdma(const InterfaceConfig& interface, const std::string& path) {
    const std::string scheme = scheme_of(interface);
    if (scheme.empty() || !options_.pcap.empty()) return;
    if (scheme != "roce" && config_.engine == Engine::ibverbs) {
      refuse(Error(Layer::config, where("engine") + ": ibverbs does not carry " + scheme + "://",
                   "Leave engine out, or use roce://."));
    }
    if (scheme != "roce") return;
    const SocketConfig& socket = *interface.socket_config;
    const auto remote = parse_endpoint(inside_placeholder(socket.remote_addr));
    if (socket.mode == SocketMode::client && socket.remote_addr.find('<') == std::string::npos &&
        (!remote || !remote->port)) {
      refuse(Error(
          Layer::config, where(path + ".socket_config") + ": the client does not know its server",
          "Give remote_addr, like roce://10.0.0.1:4096, or an rdma_bench_client section."));
    }
    try {
      choose_rdma_port(usable_rdma_ports(), "", std::nullopt, "");
    } catch (const Error& error) {
      refuse(Error(error.layer(), where(path + ".socket_config") + ": " + error.what(),
                   error.advice()));
    }
  }

  /// Without its address a flow matches any, and a tunnel sends from or to the example.
  void fit_flows(InterfaceConfig& interface, const std::string& path) {
    const auto fit = [&](std::string& text, const std::string& at, bool matches) {
      if (!is_placeholder(text)) return;
      const std::string example(inside_placeholder(text));
      const std::string stand_in =
          !matches && (parse_ipv4(example) || parse_mac(example)) ? example : "";
      substitute_placeholder(at, text,
                             matches            ? "any address"
                             : stand_in.empty() ? "zeros"
                                                : stand_in);
      text = stand_in;
    };
    for (const bool receives : {true, false}) {
      for (std::size_t i = 0;
           FlowConfig & flow : receives ? interface.rx.flows : interface.tx.flows) {
        const std::string at = item_path(path, receives ? "rx.flows" : "tx.flows", i++);
        fit(flow.match.ethernet.src, at + ".match.ethernet.src", true);
        fit(flow.match.ethernet.dst, at + ".match.ethernet.dst", true);
        fit(flow.match.ipv4_src, at + ".match.ipv4_src", true);
        fit(flow.match.ipv4_dst, at + ".match.ipv4_dst", true);
        for (std::size_t a = 0; FlowAction & action : flow.actions) {
          const std::string outer = item_path(at, "actions", a++) + ".tunnel.outer_";
          if (!action.tunnel) continue;
          fit(action.tunnel->outer_eth_src, outer + "eth_src", receives);
          fit(action.tunnel->outer_eth_dst, outer + "eth_dst", receives);
          fit(action.tunnel->outer_ipv4_src, outer + "ipv4_src", receives);
          fit(action.tunnel->outer_ipv4_dst, outer + "ipv4_dst", receives);
        }
      }
    }
  }

  /// Placeholders that --portable cannot replace.
  void require_values() {
    const auto require = [&](const std::string& path, const std::string& text) {
      if (surveying_) return;
      throw unfilled(config_, path, text,
                     "Fill it in, or give it with --set; --portable cannot choose this value.");
    };
    if (!config_.origin) return;
    for (const auto& [path, text] : config_.origin->unfilled) {
      const bool harmless = path.ends_with("_core") || (path.starts_with("bench_") && !sends());
      if (!harmless) require(path, text);
    }
  }

  bool sends() const { return options_.pcap.empty() && options_.direction != Direction::rx; }

  EngineKind choose_engine(InterfaceConfig& interface, const std::string& path) {
    if (!options_.pcap.empty()) return EngineKind::capture;
    if (options_.sources.contains(interface.name)) return EngineKind::user;
    if (interface.socket_config) {
      fit_socket(interface, path);
      const std::string scheme = scheme_of(interface);
      return scheme == "roce"  ? EngineKind::roce
             : scheme == "tcp" ? EngineKind::tcp
                               : EngineKind::udp;
    }
    if (config_.loopback == Loopback::sw || lower_case(interface.address) == "loopback") {
      return EngineKind::loopback;
    }
    const std::string at = path + ".address";
    if (is_placeholder(interface.address)) {
      substitute_placeholder(at, interface.address, "software loopback");
      return EngineKind::loopback;
    }
    const RawEngine raw = choose_raw_engine(config_, interface.address, at);
    if (!raw.warning.empty()) diagnostics_.warn(raw.warning);
    if (raw.is_optional) plan_.optional_engines.insert(interface.name);
    if (raw.obstacle) substitute(*raw.obstacle, raw.substitution);
    if (raw.kind == EngineKind::af_packet && !may_use_packet_sockets())
      refuse(lacks_net_raw(where(at) + ": " + interface.address));
    return raw.kind;
  }

  void fit_socket(InterfaceConfig& interface, const std::string& path) {
    SocketConfig& socket = *interface.socket_config;
    for (const auto& [key, uri] : {std::pair(".local_addr", &socket.local_addr),
                                   std::pair(".remote_addr", &socket.remote_addr)}) {
      if (uri->find('<') == std::string::npos) continue;
      const std::string at = path + ".socket_config" + key;
      auto endpoint = parse_endpoint(inside_placeholder(*uri));
      if (!endpoint || endpoint->scheme == "roce" || !endpoint->port) {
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
      const bool has_frames =
          find_by(interface.rx.flows, &FlowConfig::id, stage.flow_ids.front())->actions.size() > 1;
      if (has_frames || counts_from_udp_payload(stage) ||
          method_of(stage).offsets == Method::Offsets::any_layer ||
          lowest_offset(stage) >= kPlainHeaderBytes)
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

  void take_supplied_memory() {
    for (const auto& [name, memory] : options_.memory) {
      const MemoryRegionConfig* region = find_region(config_, name);
      if (region == nullptr) {
        throw Error(Layer::config,
                    fmt::format("memory is supplied for '{}', which is no region", name),
                    "Use a name from the config's memory_regions.");
      }
      check_supplied(memory.bytes, {region->kind, region->affinity, "region '" + name + "'"});
      for (const auto& [other, taken] : plan_.supplied) {
        const std::less<> before;
        if (!before(memory.bytes.data(), taken->memory().data() + taken->memory().size()) ||
            !before(taken->memory().data(), memory.bytes.data() + memory.bytes.size()))
          continue;
        throw Error(
            Layer::config,
            fmt::format("the memory supplied for regions '{}' and '{}' overlaps", other, name),
            "Give each region its own.");
      }
      plan_.supplied[name] = std::make_shared<SuppliedMemory>(memory.bytes, memory.owner);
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

  Plan& plan_;
  Config& config_;
  StreamOptions options_;
  bool surveying_;
  Diagnostics& diagnostics_;
};

}  // namespace

std::string_view name_of(EngineKind kind) {
  return std::array{"none", "loopback", "udp",    "tcp",     "af_packet", "capture",
                    "roce", "dpdk",     "af_xdp", "ibverbs", "user"}
      .at(static_cast<std::size_t>(kind));
}

void Plan::substitute(const std::string& text) {
  if (std::count(substitutions.begin(), substitutions.end(), text) == 0)
    substitutions.push_back(text);
}

bool has_queues(const InterfaceConfig& interface) {
  return !interface.rx.queues.empty() || !interface.tx.queues.empty();
}

Error no_queue_to_run(const Config& config, std::string_view kind) {
  return {Layer::config,
          fmt::format("{}: there is no {}queue to run", locate(config.origin.get(), "interfaces"),
                      kind),
          "Add one under rx.queues or tx.queues, or change --mode."};
}

Plan make_plan(const Config& config, const StreamOptions& options, Diagnostics& diagnostics) {
  for (const std::string& warning : validate(config)) diagnostics.warn(warning);
  Plan plan{config, {}, {}};
  plan.taps = options.tap;
  plan.cuda_stream = options.cuda_stream;
  fill_defaults(plan.config);
  Planner(plan, options, false, diagnostics).make();
  return plan;
}

void refit(Plan& plan, const StreamOptions& options, Diagnostics& diagnostics) {
  plan.config.origin.reset();  // The file's lines no longer match.
  // Nothing is filled in here, so that removing a stage's only flow or queue is refused.
  std::erase_if(plan.supplied,
                [&](auto& entry) { return find_region(plan.config, entry.first) == nullptr; });
  Problems problems(plan.config.origin);
  check_config(plan.config, problems);
  problems.throw_if_any();
  Planner(plan, options, false, diagnostics).fit_queues();
}

void survey(const Config& config, Diagnostics& diagnostics) {
  Plan plan{config, {}, {}};
  Planner(plan, {}, true, diagnostics).make();
  check_core(config.master_core, diagnostics);
}

void check_core(std::optional<int> core, Diagnostics& diagnostics) {
  if (core && !core_is_allowed(*core)) {
    diagnostics.warn(fmt::format("CPU core {} is not available; its thread is not pinned", *core));
  }
}

Error unfilled(const Config& config, std::string_view path, std::string_view text,
               const std::string& advice) {
  return {Layer::config,
          fmt::format("{}: {} is an unfilled placeholder", locate(config.origin.get(), path), text),
          advice};
}

}  // namespace gpuwire::detail
