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

namespace gpuwire::detail {
namespace {

class StreamCounters final : public prometheus::Collectable {
 public:
  explicit StreamCounters(Stream& stream) : stream_(stream) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families;
    for (const CounterSample& sample : stream_.counters()) {
      const std::string name = "gpuwire_" + sample.name + "_total";
      prometheus::MetricFamily* family = find_by(families, &prometheus::MetricFamily::name, name);
      if (family == nullptr) {
        family = &families.emplace_back(prometheus::MetricFamily{
            name, sample.description, prometheus::MetricType::Counter, {}});
      }
      prometheus::ClientMetric& metric = family->metric.emplace_back();
      // One bad byte in a label would fail the whole scrape.
      for (const auto& [label, value] : sample.labels)
        metric.label.push_back({label, as_utf8(value)});
      metric.counter.value = static_cast<double>(sample.value);
    }
    return families;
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
