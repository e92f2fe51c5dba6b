#include "stream/plan/links.h"

#include "engines/af_packet/packet_link.h"
#include "engines/af_xdp/af_xdp.h"
#include "engines/capture/capture.h"
#include "engines/dpdk/dpdk.h"
#include "engines/ibverbs/raw_link.h"
#include "engines/loopback/loopback.h"
#include "engines/roce/roce_link.h"
#include "engines/tcp/tcp_link.h"
#include "engines/udp/udp_link.h"
#include "engines/user/user_link.h"
#include "net/net_device.h"
#include "stream/plan/region_planner.h"

namespace gpuwire::detail {
namespace {

/// Whether the kernel must stamp the packets: to give their order across queues, or because a
/// counter wraps so quickly that a pause of the receiver could look like a silence of the sender.
bool needs_stamps(const InterfaceConfig& interface) {
  const std::vector<ReorderConfig>& stages = interface.rx.reorder_configs;
  return std::any_of(stages.begin(), stages.end(), [&](const ReorderConfig& stage) {
    const MethodShape shape = shape_of(stage);
    return stage.cyclic_sequence || (shape.spreading.is_random && interface.rx.queues.size() > 1) ||
           (shape.counter_cycle > 0 && shape.counter_cycle <= 1 << 24);
  });
}

/// The loopback interface that receives what `sender` sends. An interface that only sends is
/// connected to the first one that receives, or else to the first one that has no queue yet.
std::size_t listener_of(const Plan& plan, std::size_t sender) {
  const std::vector<InterfaceConfig>& interfaces = plan.config.interfaces;
  if (!interfaces[sender].rx.queues.empty() || interfaces[sender].tx.queues.empty()) return sender;
  for (const bool must_receive : {true, false}) {
    for (std::size_t i = 0; i < interfaces.size(); ++i) {
      if (plan.engines[i] != EngineKind::loopback) continue;
      if (must_receive ? !interfaces[i].rx.queues.empty() : interfaces[i].tx.queues.empty())
        return i;
    }
  }
  return sender;
}

[[noreturn]] void refuse_second_receiver(const std::string& first, const std::string& second) {
  throw Error(Layer::config,
              fmt::format("interfaces '{}' and '{}' both receive on one port", first, second),
              "With this engine, give all its receive queues to one of them.");
}

/// An interface's way to send through the port that another has.
class SharedPortLink final : public NetworkLink {
 public:
  SharedPortLink(std::shared_ptr<NetworkLink> host, std::string host_name, std::string name)
      : host_(std::move(host)), host_name_(std::move(host_name)), name_(std::move(name)) {}

  std::unique_ptr<RxEngine> add_source(const Source&) override {
    refuse_second_receiver(host_name_, name_);
  }
  std::unique_ptr<TxEngine> add_sink(const Sink& sink) override { return host_->add_sink(sink); }

 private:
  std::shared_ptr<NetworkLink> host_;
  std::string host_name_;
  std::string name_;
};

/// The interfaces that share a port with this one. The one that receives comes first.
std::vector<std::size_t> sharers_of(const Plan& plan, std::size_t number) {
  const std::vector<InterfaceConfig>& interfaces = plan.config.interfaces;
  const auto port_of = [&](std::size_t i) {
    const std::string device = find_device(interfaces[i].address);
    return std::pair(plan.engines[i], device.empty() ? interfaces[i].address : device);
  };
  std::vector<std::size_t> sharers;
  for (std::size_t i = 0; i < interfaces.size(); ++i) {
    if (port_of(i) != port_of(number)) continue;
    const bool receives = !interfaces[i].rx.queues.empty();
    if (receives && !sharers.empty() && !interfaces[sharers[0]].rx.queues.empty())
      refuse_second_receiver(interfaces[sharers[0]].name, interfaces[i].name);
    sharers.insert(receives ? sharers.begin() : sharers.end(), i);
  }
  return sharers;
}

PortSpec spec_for(const Plan& plan, const std::vector<std::size_t>& sharers) {
  const Config& config = plan.config;
  const InterfaceConfig& owner = config.interfaces[sharers[0]];
  PortSpec spec{.name = owner.name,
                .address = owner.address,
                .source = source_for(plan, owner, owner.rx.queues),
                .rx_queues = owner.rx.queues.size(),
                .isolates = owner.rx.flow_isolation,
                .stamps = owner.rx.hardware_timestamps};
  for (const std::size_t number : sharers) {
    const InterfaceConfig& sender = config.interfaces[number];
    spec.schedules |= sender.tx.accurate_send;
    for (const QueueConfig& queue : sender.tx.queues) {
      ++spec.tx_queues;
      spec.longest_sent = std::max(spec.longest_sent, longest_packet(config, sender, queue));
      const MemoryRegionConfig& region = *find_region(config, queue.memory_regions.front());
      if (queue.memory_regions.size() == 1 && region.kind == MemoryKind::device)
        spec.sends_from_gpu = region.affinity;
    }
  }
  return spec;
}

}  // namespace

std::vector<std::shared_ptr<NetworkLink>> open_links(Plan& plan, const StreamOptions& options,
                                                     Diagnostics& diagnostics) {
  const std::vector<InterfaceConfig>& interfaces = plan.config.interfaces;
  std::vector<std::shared_ptr<NetworkLink>> links(interfaces.size());
  std::vector<std::shared_ptr<Wire>> wires(interfaces.size());
  const auto wire = [&](std::size_t i) {
    if (!wires[i]) wires[i] = make_wire(header_bytes(interfaces[i].rx));
    return wires[i];
  };
  const auto open_shared = [&](std::size_t i, auto make) {
    const std::vector<std::size_t> sharers = sharers_of(plan, i);
    PortSpec spec = spec_for(plan, sharers);
    spec.keeps_mtu = plan.optional_engines.contains(spec.name);
    const std::shared_ptr<NetworkLink> port = links[sharers[0]] = make(spec, diagnostics);
    for (const std::size_t other : std::span(sharers).subspan(1))
      links[other] = std::make_shared<SharedPortLink>(port, spec.name, interfaces[other].name);
  };
  for (std::size_t i = 0; i < interfaces.size(); ++i) {
    const InterfaceConfig& config = interfaces[i];
    std::shared_ptr<NetworkLink>& link = links[i];
    if (!link && plan.engines[i] == EngineKind::dpdk &&
        plan.optional_engines.contains(config.name)) {
      try {
        open_shared(i, make_dpdk_link);
      } catch (const Error& error) {
        diagnostics.warn(fmt::format("interface '{}' uses af_packet, since DPDK failed: {}",
                                     config.name, error.what()));
        plan.engines[i] = EngineKind::af_packet;
      }
    }
    switch (link ? EngineKind::none : plan.engines[i]) {
      case EngineKind::none:
        break;
      case EngineKind::loopback:
        link = make_loopback_link(wire(i), wire(listener_of(plan, i)),
                                  {2, 0, 0, 0, 0, static_cast<std::uint8_t>(i + 1)});
        break;
      case EngineKind::udp:
        link = std::make_shared<UdpLink>(config, options.tap || needs_stamps(config), diagnostics);
        break;
      case EngineKind::tcp:
        link = std::make_shared<TcpLink>(config, options.tap, diagnostics);
        break;
      case EngineKind::af_packet:
        link = std::make_shared<PacketLink>(config, find_device(config.address), options.tap,
                                            diagnostics);
        break;
      case EngineKind::capture:
        link = open_capture_link(options.pcap, config);
        break;
      case EngineKind::user:
        link = make_user_link(config, options.sources.at(config.name));
        break;
      case EngineKind::roce:
        link = std::make_shared<RoceLink>(config, diagnostics);
        break;
      case EngineKind::ibverbs:
        link = std::make_shared<RawLink>(config, plan.config.loopback == Loopback::hw, diagnostics);
        break;
      case EngineKind::af_xdp:
        open_shared(i, make_xdp_link);
        break;
      case EngineKind::dpdk:
        open_shared(i, make_dpdk_link);
        break;
    }
  }
  return links;
}

}  // namespace gpuwire::detail
