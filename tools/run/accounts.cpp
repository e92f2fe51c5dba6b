#include "run/accounts.h"

#include <fmt/core.h>

#include "base/text.h"
#include "config/derived.h"
#include "config/names.h"
#include "reorder/counter_names.h"

namespace gpuwire::detail {
namespace {

std::string in_words(std::uint64_t packets, std::uint64_t bytes, double seconds) {
  return fmt::format("{:.3f} Gb/s, {:.3f} Mpps", static_cast<double>(bytes) * 8e-9 / seconds,
                     static_cast<double>(packets) * 1e-6 / seconds);
}

double share_of(std::uint64_t bad, std::uint64_t good) {
  return bad == 0 ? 0 : static_cast<double>(bad) / static_cast<double>(bad + good);
}

/// The start of a queue's closing line, whose form DAQIRI's users parse, and of its record.
template <class Counters>
std::pair<std::string, Record> describe_queue(Stream& stream, const InterfaceConfig& interface,
                                              int queue, const Counters& seen, double seconds) {
  const double rate = static_cast<double>(seen.bytes) * 8e-9 / seconds;
  return {
      fmt::format("complete: interface={} queue={} packets={} bytes={} bursts={} seconds={:.6f} "
                  "gbit_per_s={:.3f}",
                  interface.name, queue, seen.packets, seen.bytes, seen.bursts, seconds, rate),
      {{"interface", interface.name},
       {"queue", std::int64_t{queue}},
       {"engine", std::string(stream.engine(interface.name))},
       {"packets", seen.packets},
       {"bytes", seen.bytes},
       {"bursts", seen.bursts},
       {"seconds", seconds},
       {"rate_gbit_per_s", rate}}};
}

std::uint64_t copied_by(const std::vector<CounterSample>& samples, const std::string& interface,
                        int queue) {
  return std::find_if(samples.begin(), samples.end(),
                      [&](const CounterSample& each) {
                        return each.name == "rx_copied" &&
                               each.labels.at("interface") == interface &&
                               each.labels.at("queue") == std::to_string(queue);
                      })
      ->value;
}

std::string record_stage(const Reorder& stage, Report& report) {
  Record record{{"name", stage.name()}, {"backend", std::string(stage.backend())}};
  std::string line =
      fmt::format("Reorder complete: name={} backend={}", stage.name(), stage.backend());
  for (const auto& [key, count] : name_counters(stage.counters())) {
    record.emplace_back(key, count);
    line += fmt::format(" {}={}", key, count);
  }
  record.emplace_back("filled", stage.slot_counters().filled);
  record.emplace_back("filled_directly", stage.slot_counters().direct);
  report.reorder.push_back(record);
  return line;
}

}  // namespace

Totals add_up(Stream& stream) {
  Totals totals;
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    for (const QueueConfig& queue : interface.rx.queues) {
      const RxCounters seen = stream.rx(interface.name, queue.id).counters();
      totals.rx_packets += seen.packets;
      totals.rx_bytes += seen.bytes;
      for (const auto& [reason, count] : seen.dropped) {
        (reason == "unmatched" ? totals.unmatched : totals.dropped) += count;
      }
      ++totals.rx_queues;
    }
    for (const QueueConfig& queue : interface.tx.queues) {
      const TxCounters seen = stream.tx(interface.name, queue.id).counters();
      totals.tx_packets += seen.packets;
      totals.tx_bytes += seen.bytes;
      ++totals.tx_queues;
    }
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      const ReorderCounters seen = stream.reorder(stage.name).counters();
      totals.placed += seen.placed;
      totals.discarded += discarded(seen);
      totals.filled += stream.reorder(stage.name).slot_counters().filled;
      totals.missing += seen.missing;
      totals.resyncs += seen.resyncs;
      for (const SourceCounters& source : stream.reorder(stage.name).sources()) {
        if (source.is_left_out) totals.left_out.push_back(source.name);
      }
      ++totals.stages;
    }
  }
  return totals;
}

std::string describe_rates(const Totals& before, const Totals& now, double seconds) {
  std::vector<std::string> parts;
  if (now.tx_queues != 0) {
    parts.push_back("sent " + in_words(now.tx_packets - before.tx_packets,
                                       now.tx_bytes - before.tx_bytes, seconds));
  }
  if (now.rx_queues != 0) {
    parts.push_back("received " + in_words(now.rx_packets - before.rx_packets,
                                           now.rx_bytes - before.rx_bytes, seconds));
    parts.push_back(fmt::format("{} dropped", now.dropped));
  }
  if (now.stages != 0) {
    // A discarded packet usually leaves a slot missing too, so the two shares are not added.
    const double loss =
        std::max(share_of(now.missing, now.filled), share_of(now.discarded, now.placed));
    // Some loss must never be rounded to none.
    parts.push_back(
        fmt::format("{} missing{} ({:.{}f}% loss)", now.missing,
                    now.discarded != 0 ? fmt::format(", {} discarded", now.discarded) : "",
                    loss > 0 ? std::max(100 * loss, 0.001) : 0, loss < 0.099 ? 3 : 1));
  }
  if (now.resyncs != 0) parts.push_back(fmt::format("{} segments", now.resyncs + now.stages));
  if (const std::size_t count = now.left_out.size(); count != 0) {
    parts.push_back(now.left_out.front() +
                    (count > 1 ? fmt::format(" and {} more", count - 1) : "") + " left out");
  }
  return join(parts, "; ");
}

std::vector<std::string> record_accounts(Stream& stream, double seconds, Report& report) {
  std::vector<std::string> lines;
  std::vector<std::string> engines;
  const std::vector<CounterSample> samples = stream.counters();
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    for (const QueueConfig& queue : interface.tx.queues) {
      const TxCounters seen = stream.tx(interface.name, queue.id).counters();
      auto [line, record] = describe_queue(stream, interface, queue.id, seen, seconds);
      record.emplace_back("unsent", seen.unsent);
      report.tx.push_back(record);
      lines.push_back(fmt::format("TX {} unsent={}", line, seen.unsent));
    }
  }
  for (const InterfaceConfig& interface : stream.config().interfaces) {
    for (const QueueConfig& queue : interface.rx.queues) {
      const RxCounters seen = stream.rx(interface.name, queue.id).counters();
      auto [line, record] = describe_queue(stream, interface, queue.id, seen, seconds);
      for (const auto& [reason, count] : seen.dropped) {
        record.emplace_back("dropped/" + reason, count);
        line += fmt::format(" dropped_{}={}", reason, count);
      }
      record.emplace_back("copied", copied_by(samples, interface.name, queue.id));
      record.emplace_back("timestamps", std::string(name_of(stream.time_source(interface.name))));
      report.rx.push_back(record);
      lines.push_back("RX " + line);
    }
    for (const ReorderConfig& stage : interface.rx.reorder_configs) {
      lines.push_back(record_stage(stream.reorder(stage.name), report));
    }
    const std::string engine(stream.engine(interface.name));
    if (engine != "none" && std::count(engines.begin(), engines.end(), engine) == 0) {
      engines.push_back(engine);
    }
  }
  report.environment.emplace_back("transport", join(engines));
  return lines;
}

}  // namespace gpuwire::detail
