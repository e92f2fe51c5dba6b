#include "stream/running_stream.h"

#include <fmt/core.h>

#include "stream/plan/links.h"

namespace gpuwire::detail {
namespace {

/// How long a queue that is ending lets its bursts leave.
constexpr Duration kFlushTime = 1s;

}  // namespace

Assembly::Assembly(const Plan& plan, const StreamOptions& options, Notes& notes)
    : notes_(notes), interfaces_(plan.engines.size()) {
  const auto links = open_links(plan, options, notes);
  for (std::size_t i = 0; i < links.size(); ++i) {
    interfaces_[i].link = links[i];
    if (links[i])
      interfaces_[i].intake = std::make_unique<Intake>(i, *links[i], options.tap, notes);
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
      const auto pool = std::make_shared<ChunkPool>(chunks, notes_);
      auto engine = interface.link->add_sink(
          {longest_packet(plan.config, config, queue), lends ? first.placement.gpu() : std::nullopt,
           queue.poll_mode == PollMode::direct,
           chunks.segments.size() == 1 ? pool->memory() : std::span<std::byte>(),
           queue.pacing_mbps});
      transmitter =
          std::make_shared<Transmitter>(queue, pool, std::move(engine), sender.accounts, notes_);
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
