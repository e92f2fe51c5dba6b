#include "stream/running_stream.h"

#include <fmt/core.h>

#include "stream/plan/links.h"

namespace gpuwire::detail {
namespace {

Plan with_shared_stages(Plan plan) {
  plan.config = share_stages(plan.config);
  return plan;
}

}  // namespace

RunningStream::RunningStream(Plan& plan, const StreamOptions& options, Diagnostics& diagnostics)
    : diagnostics_(diagnostics), interfaces_(plan.engines.size()) {
  Plan shared = with_shared_stages(plan);
  const auto links = open_links(shared, options, diagnostics);
  plan.engines = shared.engines;
  for (std::size_t i = 0; i < links.size(); ++i) {
    interfaces_[i].link = links[i];
    if (links[i])
      interfaces_[i].receive_side =
          std::make_unique<ReceiveSide>(i, *links[i], options.tap, diagnostics);
  }
}

void RunningStream::apply(Plan& given) {
  Plan plan = with_shared_stages(given);
  RegionPlanner region_planner(plan, diagnostics_);
  // Senders start first, so that a loopback receiver knows whether its packets will be in device
  // memory.
  for (std::size_t i = 0; i < interfaces_.size(); ++i) apply_senders(plan, region_planner, i);
  std::vector<ReceiveSide*> sides;
  for (const Interface& interface : interfaces_) {
    if (interface.receive_side) sides.push_back(interface.receive_side.get());
  }
  for (ReceiveSide* side : sides) side->open_queues(plan, region_planner);
  for (ReceiveSide* side : sides) side->add_stages(sides);
  for (ReceiveSide* side : sides) side->start();
  given.substitutions = plan.substitutions;
}

void RunningStream::apply_senders(Plan& plan, RegionPlanner& region_planner, std::size_t number) {
  const InterfaceConfig& config = plan.config.interfaces[number];
  Interface& interface = interfaces_[number];
  for (auto& [id, sender] : interface.senders) {
    const auto transmitter = sender.transmitter.get();
    if (!transmitter || find_by(config.tx.queues, &QueueConfig::id, id) != nullptr) continue;
    transmitter->close();
    transmitter->finish(kNever);
    sender.transmitter.set(nullptr);
  }

  const auto flows = std::make_shared<const FlowTable>(config.tx.flows, config.rx.flex_items);
  for (const QueueConfig& queue : config.tx.queues) {
    TxHandle& sender = interface.senders[queue.id];
    std::shared_ptr<Transmitter> transmitter = sender.transmitter.get();
    const bool is_new = !transmitter;
    if (is_new) {
      const ChunkPool::Spec chunks = region_planner.for_sending(config, queue);
      const ChunkPool::Segment& first = chunks.segments.front();
      const bool lends = chunks.segments.size() == 1 && first.on_device();
      const auto pool = std::make_shared<ChunkPool>(chunks, diagnostics_);
      auto engine = interface.link->add_sink(
          {longest_packet(plan.config, config, queue), lends ? first.placement.gpu() : std::nullopt,
           queue.poll_mode == PollMode::direct,
           chunks.segments.size() == 1 ? pool->memory() : std::span<std::byte>(), queue.pacing_mbps,
           pool});
      transmitter = std::make_shared<Transmitter>(config.name, queue, pool, std::move(engine),
                                                  sender.accounts, diagnostics_);
    }
    transmitter->set_flows(flows);
    if (transmitter->composer().stages() || !config.tx.flows.empty())
      region_planner.note_staging(config, queue);
    if (!is_new) continue;
    transmitter->start(fmt::format("gw-tx{}.{}", number, queue.id));
    sender.transmitter.set(transmitter);
  }
}

/// Senders end before receivers, so that a stream receives everything that it sent to itself.
void RunningStream::stop(TimePoint send_deadline) {
  if (std::exchange(stopped_, true)) return;
  std::vector<ReceiveSide*> receive_sides;
  std::vector<std::shared_ptr<Transmitter>> transmitters;
  for (Interface& interface : interfaces_) {
    if (interface.receive_side) receive_sides.push_back(interface.receive_side.get());
    for (auto& [id, sender] : interface.senders) {
      if (auto transmitter = sender.transmitter.get())
        transmitters.push_back(std::move(transmitter));
    }
  }
  for (ReceiveSide* receive_side : receive_sides) receive_side->stop_waiting();
  for (const auto& transmitter : transmitters) transmitter->close();
  for (const auto& transmitter : transmitters) transmitter->finish(send_deadline);
  for (ReceiveSide* receive_side : receive_sides) receive_side->stop();
  for (ReceiveSide* receive_side : receive_sides) receive_side->join_pollers();
  for (ReceiveSide* receive_side : receive_sides) receive_side->join_stages();
  for (const Interface& interface : interfaces_) {
    if (interface.link) interface.link->close(diagnostics_);
  }
}

}  // namespace gpuwire::detail
