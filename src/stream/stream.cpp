#include "gpuwire/stream.h"

#include <fmt/core.h>

#include <mutex>

#include "base/text.h"
#include "base/thread.h"
#include "config/derived.h"
#include "stream/assembly.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// How long stop() lets queued bursts leave.
constexpr Duration kFlushTime = 1s;

template <class Queues>
auto& find_queue(Queues& queues, std::string_view interface, int id, std::string_view kind) {
  const auto found = queues.find({std::string(interface), id});
  if (found != queues.end()) return *found->second;
  std::vector<std::string> names;
  names.reserve(queues.size());
  for (const auto& [name, queue] : queues) {
    names.push_back(fmt::format("{} {}", name.first, name.second));
  }
  throw Error(Layer::config, fmt::format("interface '{}' has no {} queue {}", interface, kind, id),
              names.empty() ? "None is running." : "Those running are: " + join(names) + ".");
}

}  // namespace

struct Stream::Parts {
  Parts(const Config& config, const StreamOptions& options)
      : plan(make_plan(config, options, notes)) {
    // On master_core, so that the application's own thread keeps its affinity.
    check_core(config.master_core, notes);
    Notes set_up;
    start_thread("gw-setup", config.master_core, [&] {
      set_up.guard([&] { assembly = assemble(plan, options.pcap, notes); });
    }).join();
    if (const auto error = set_up.error()) throw Error(*error);
  }
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() { stop(); }

  void start() {
    for (const Assembly::Worker& worker : assembly.rx_workers) {
      rx_threads.push_back(start_thread(worker.name, worker.core, worker.body));
    }
    for (const Assembly::Worker& worker : assembly.tx_workers) {
      tx_threads.push_back(start_thread(worker.name, worker.core, worker.body));
    }
  }

  /// Senders end before receivers, so that a stream hears all that it sent itself.
  void stop() {
    const std::scoped_lock lock(stopping);
    for (const auto& [name, receiver] : assembly.receivers) {
      for (const auto& feeder : receiver->stages()) feeder->stage().give_up_waiting();
    }
    for (const auto& port : assembly.ports) port->stop_waiting();
    for (const auto& [name, sender] : assembly.senders) sender->close();
    const TimePoint deadline = deadline_after(kFlushTime);
    for (const auto& [name, sender] : assembly.senders) {
      if (!tx_threads.empty() && !sender->flush(deadline)) sender->abandon();
    }
    tx_threads.clear();
    for (const auto& port : assembly.ports) port->stop();
    rx_threads.clear();
  }

  Notes notes;
  Plan plan;
  Assembly assembly;
  std::mutex stopping;
  std::vector<std::jthread> rx_threads;
  std::vector<std::jthread> tx_threads;
};

Stream::Stream(const Config& config, const StreamOptions& options)
    : parts_(std::make_unique<Parts>(config, options)) {
  parts_->start();
}

Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

Reorder& Stream::reorder(std::string_view name) {
  std::vector<std::string> names;
  for (const auto& [queue, receiver] : parts_->assembly.receivers) {
    for (const auto& stage : receiver->stages()) {
      if (stage->name() == name) return *stage;
      names.push_back(stage->name());
    }
  }
  throw Error(Layer::config, fmt::format("there is no reorder stage named '{}'", name),
              suggest(name, names));
}

RxQueue& Stream::rx(std::string_view interface, int queue) {
  return find_queue(parts_->assembly.receivers, interface, queue, "receive").queue();
}

TxQueue& Stream::tx(std::string_view interface, int queue) {
  return find_queue(parts_->assembly.senders, interface, queue, "send").queue();
}

void Stream::stop() noexcept {
  parts_->stop();
}

const Config& Stream::config() const noexcept {
  return parts_->plan.config;
}

std::string_view Stream::engine(std::string_view interface) const {
  const auto& interfaces = config().interfaces;
  if (const auto* found = find_by(interfaces, &InterfaceConfig::name, interface)) {
    return name_of(parts_->plan.engines[found - interfaces.data()]);
  }
  throw Error(Layer::config, fmt::format("there is no interface named '{}'", interface),
              "Use a name from the config's interfaces.");
}

const std::vector<std::string>& Stream::substitutions() const noexcept {
  return parts_->plan.substitutions;
}

std::vector<std::string> Stream::warnings() const {
  return parts_->notes.warnings();
}

std::optional<Error> Stream::error() const {
  return parts_->notes.error();
}

}  // namespace gpuwire
