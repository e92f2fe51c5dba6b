#include "run/metrics.h"

#include <fmt/core.h>
#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include "base/limits.h"
#include "base/thread.h"
#include "config/derived.h"
#include "measure/report.h"
#include "net/net_device.h"
#include "reorder/counter_names.h"

namespace gpuwire::detail {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

class Families {
 public:
  void add(const std::string& name, const std::string& help, const Labels& labels,
           std::uint64_t value) {
    const std::string full = "gpuwire_" + name + "_total";
    prometheus::MetricFamily* family = find_by(list, &prometheus::MetricFamily::name, full);
    if (family == nullptr)
      family = &list.emplace_back(
          prometheus::MetricFamily{full, help, prometheus::MetricType::Counter, {}});
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    metric.label = labels;
    metric.counter.value = static_cast<double>(value);
  }

  std::vector<prometheus::MetricFamily> list;
};

Labels with(Labels labels, const std::string& name, const std::string& value) {
  labels.push_back({name, as_utf8(value)});  // One bad byte would fail the whole scrape.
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

class StreamCounters final : public prometheus::Collectable {
 public:
  explicit StreamCounters(Stream& stream) : stream_(stream) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Families out;
    for (const InterfaceConfig& interface : stream_.config().interfaces) {
      const auto labels_of = [&](const QueueConfig& queue) {
        return with(with({}, "interface", interface.name), "queue", std::to_string(queue.id));
      };
      for (const QueueConfig& queue : interface.rx.queues) {
        const Labels labels = labels_of(queue);
        const RxCounters seen = stream_.rx(interface.name, queue.id).counters();
        out.add("rx_packets", "Packets handed to bursts or reorder stages.", labels, seen.packets);
        out.add("rx_bytes", "The bytes of the packets received.", labels, seen.bytes);
        for (const auto& [reason, count] : seen.dropped)
          out.add("rx_dropped", "Packets dropped, by reason.", with(labels, "reason", reason),
                  count);
      }
      for (const QueueConfig& queue : interface.tx.queues) {
        const Labels labels = labels_of(queue);
        const TxCounters seen = stream_.tx(interface.name, queue.id).counters();
        out.add("tx_packets", "Packets sent.", labels, seen.packets);
        out.add("tx_bytes", "The bytes of the packets sent.", labels, seen.bytes);
        out.add("tx_unsent", "Packets that were queued and could not be sent.", labels,
                seen.unsent);
      }
      for (const ReorderConfig& stage : interface.rx.reorder_configs) {
        const Labels labels = with(labels_of(*queue_of(interface.rx, stage)), "stage", stage.name);
        for (const auto& [name, count] : name_counters(final_counters(stream_.reorder(stage.name))))
          out.add("reorder_" + name, "The reorder stage's counter '" + name + "'.", labels, count);
      }
    }
    return out.list;
  }

 private:
  Stream& stream_;
};

}  // namespace

Metrics::Metrics(const std::string& address, Stream& stream)
    : counters_(std::make_shared<StreamCounters>(stream)) {
  const SocketAddress local =
      SocketAddress::resolve(parse_endpoint("tcp://" + address).value(), AF_UNSPEC);
  // A connection holds a thread until it has sent its request, so silent ones are soon closed.
  constexpr std::size_t kThreads = 8;
  const std::vector<std::string> settings{"listening_ports",    local.to_string("").substr(3),
                                          "num_threads",        std::to_string(kThreads),
                                          "request_timeout_ms", "2000"};
  if (const auto advice = advice_on_exhausted_limit(2, kThreads + 1))
    throw Error(Layer::system, "--metrics cannot start its server", *advice);
  // The server does not tell a thread that it cannot start from an address that it cannot use.
  start_thread("gw-metrics", {}, [] {});
  try {
    server_ = std::make_unique<prometheus::Exposer>(settings);
  } catch (const std::exception&) {
    throw Error(
        Layer::lifecycle, "--metrics cannot listen at " + address,
        "Choose a free port, on one of this machine's addresses: " + list_addresses() + ".");
  }
  server_->RegisterCollectable(counters_);
  url_ =
      Endpoint{"http", local.host(), server_->GetListeningPorts().at(0)}.to_string() + "/metrics";
}

Metrics::~Metrics() = default;

}  // namespace gpuwire::detail
