#include "stream/counter_samples.h"

#include "reorder/counter_names.h"

namespace gpuwire::detail {
namespace {

using Labels = std::map<std::string, std::string>;

Labels with_label(Labels labels, const std::string& name, const std::string& value) {
  labels[name] = value;
  return labels;
}

/// Only what no later packet can change, since Prometheus takes a counter that falls for a restart.
ReorderCounters final_counters(const Reorder& stage) {
  const SlotCounters slots = stage.slot_counters();
  ReorderCounters seen = stage.counters();
  seen.missing = slots.lost;
  // A stream's first packets count as placed while the stage still waits to judge them.
  if (slots.filled == 0) seen.received -= std::exchange(seen.placed, 0);
  return seen;
}

void add_sources(const Reorder& stage, const Labels& labels, std::vector<CounterSample>& samples) {
  for (const SourceCounters& source : stage.sources()) {
    if (source.name.empty()) continue;
    const Labels own = with_label(labels, "source", source.name);
    samples.push_back({"source_filled", "Slots that the source filled.", own, source.filled});
    samples.push_back({"source_missing", "The source's missing slots.", own, source.missing});
    samples.push_back({"source_late", "The source's packets that were discarded for their time.",
                       own, source.late});
  }
}

void add_receiver(Receiver& receiver, const Labels& labels, std::vector<CounterSample>& samples) {
  const RxCounters seen = receiver.queue().counters();
  samples.push_back(
      {"rx_packets", "Packets handed to bursts or reorder stages.", labels, seen.packets});
  samples.push_back({"rx_bytes", "The bytes of the packets received.", labels, seen.bytes});
  samples.push_back({"rx_copied", "Packets that were copied out of the memory they arrived in.",
                     labels, receiver.accounts().copied.get()});
  for (const auto& [reason, count] : seen.dropped)
    samples.push_back(
        {"rx_dropped", "Packets dropped, by reason.", with_label(labels, "reason", reason), count});
  for (const auto& stage : receiver.stages()) {
    for (const auto& [name, count] : name_counters(final_counters(*stage))) {
      samples.push_back({"reorder_" + name, "The reorder stage's counter '" + name + "'.",
                         with_label(labels, "stage", stage->name()), count});
    }
    add_sources(*stage, with_label(labels, "stage", stage->name()), samples);
  }
}

void add_sender(const TxCounters& seen, const Labels& labels, std::vector<CounterSample>& samples) {
  samples.push_back({"tx_packets", "Packets sent.", labels, seen.packets});
  samples.push_back({"tx_bytes", "The bytes of the packets sent.", labels, seen.bytes});
  samples.push_back(
      {"tx_unsent", "Packets that were queued and could not be sent.", labels, seen.unsent});
}

}  // namespace

std::vector<CounterSample> sample_counters(const Config& config, RunningStream& running) {
  std::vector<CounterSample> samples;
  for (std::size_t number = 0; const InterfaceConfig& interface : config.interfaces) {
    RunningStream::Interface& parts = running.interface(number++);
    const auto labels_of = [&](const QueueConfig& queue) {
      return Labels{{"interface", interface.name}, {"queue", std::to_string(queue.id)}};
    };
    for (const QueueConfig& queue : interface.rx.queues)
      add_receiver(*parts.receive_side->find(queue.id), labels_of(queue), samples);
    for (const QueueConfig& queue : interface.tx.queues)
      add_sender(parts.senders.at(queue.id).queue().counters(), labels_of(queue), samples);
  }
  return samples;
}

}  // namespace gpuwire::detail
