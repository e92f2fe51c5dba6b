#include "stream/assembly.h"

#include <fmt/core.h>

#include "engines/af_packet/packet_link.h"
#include "engines/capture/capture.h"
#include "engines/loopback/loopback.h"
#include "engines/tcp/tcp_link.h"
#include "engines/udp/udp_link.h"

namespace gpuwire::detail {
namespace {

/// How long a queue that is ending lets its bursts leave.
constexpr Duration kFlushTime = 1s;

/// The loopback interface that hears `sender`. One that only sends is wired to the first that
/// receives, or failing that to the first that has no queue yet.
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

}  // namespace

Assembly::Assembly(const Plan& plan, const StreamOptions& options, Notes& notes)
    : notes_(notes), interfaces_(plan.engines.size()) {
  std::vector<std::shared_ptr<Wire>> wires(interfaces_.size());
  const auto wire = [&](std::size_t i) {
    if (!wires[i]) wires[i] = make_wire(header_bytes(plan.config.interfaces[i].rx));
    return wires[i];
  };
  for (std::size_t i = 0; i < interfaces_.size(); ++i) {
    const InterfaceConfig& config = plan.config.interfaces[i];
    std::unique_ptr<NetworkLink>& link = interfaces_[i].link;
    switch (plan.engines[i]) {
      case EngineKind::none:
        continue;
      case EngineKind::loopback:
        link = make_loopback_link(wire(i), wire(listener_of(plan, i)),
                                  {2, 0, 0, 0, 0, static_cast<std::uint8_t>(i + 1)});
        break;
      case EngineKind::udp:
        link = std::make_unique<UdpLink>(config, options.tap, notes);
        break;
      case EngineKind::tcp:
        link = std::make_unique<TcpLink>(config, options.tap);
        break;
      case EngineKind::af_packet:
        link =
            std::make_unique<PacketLink>(config, find_device(config.address), options.tap, notes);
        break;
      case EngineKind::capture:
        link = open_capture_link(options.pcap);
        break;
    }
    interfaces_[i].intake = std::make_unique<Intake>(i, *link, options.tap, notes);
  }
}

void Assembly::apply(Plan& plan) {
  Budget budget(plan, notes_);
  // Senders come first, so that a loopback receiver knows whether it will be lent device memory.
  for (std::size_t i = 0; i < interfaces_.size(); ++i) apply_senders(plan, budget, i);
  for (const Interface& interface : interfaces_) {
    if (interface.intake) interface.intake->apply(plan, budget);
  }
}

void Assembly::apply_senders(Plan& plan, Budget& budget, std::size_t number) {
  const InterfaceConfig& config = plan.config.interfaces[number];
  Interface& interface = interfaces_[number];
  for (auto& [id, sender] : interface.senders) {
    const auto transmitter = sender.transmitter.get();
    if (!transmitter || find_by(config.tx.queues, &QueueConfig::id, id) != nullptr) continue;
    transmitter->close();
    transmitter->finish(deadline_after(kFlushTime));
    sender.transmitter.set(nullptr);
  }

  const auto flows = std::make_shared<const FlowTable>(config.tx.flows, config.rx.flex_items);
  for (const QueueConfig& queue : config.tx.queues) {
    Sender& sender = interface.senders[queue.id];
    std::shared_ptr<Transmitter> transmitter = sender.transmitter.get();
    const bool is_new = !transmitter;
    if (is_new) {
      const ChunkPool::Spec chunks = budget.for_sending(config, queue);
      const ChunkPool::Segment& first = chunks.segments.front();
      const bool lends = chunks.segments.size() == 1 && first.on_device();
      auto engine = interface.link->add_sink({longest_packet(plan.config, config, queue),
                                              lends ? first.placement.gpu() : std::nullopt,
                                              queue.poll_mode == PollMode::direct});
      transmitter =
          std::make_shared<Transmitter>(queue, std::make_shared<ChunkPool>(chunks, notes_),
                                        std::move(engine), sender.accounts, notes_);
    }
    transmitter->set_flows(flows);
    if (transmitter->composer().stages() || !config.tx.flows.empty())
      budget.note_staging(config, queue);
    if (!is_new) continue;
    transmitter->start(fmt::format("gw-tx{}.{}", number, queue.id));
    sender.transmitter.set(transmitter);
  }
}

/// Senders end before receivers, so that a stream hears all that it sent itself.
void Assembly::stop() {
  if (std::exchange(stopped_, true)) return;
  std::vector<Intake*> intakes;
  std::vector<std::shared_ptr<Transmitter>> transmitters;
  for (Interface& interface : interfaces_) {
    if (interface.intake) intakes.push_back(interface.intake.get());
    for (auto& [id, sender] : interface.senders) {
      if (auto transmitter = sender.transmitter.get())
        transmitters.push_back(std::move(transmitter));
    }
  }
  for (Intake* intake : intakes) intake->stop_waiting();
  for (const auto& transmitter : transmitters) transmitter->close();
  const TimePoint deadline = deadline_after(kFlushTime);
  for (const auto& transmitter : transmitters) transmitter->finish(deadline);
  for (Intake* intake : intakes) intake->stop();
  for (Intake* intake : intakes) intake->join();
  for (const Interface& interface : interfaces_) {
    if (interface.link) interface.link->close(notes_);
  }
}

}  // namespace gpuwire::detail
