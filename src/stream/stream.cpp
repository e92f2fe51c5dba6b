#include "gpuwire/stream.h"

#include <fmt/core.h>

#include <mutex>

#include "base/fork.h"
#include "base/text.h"
#include "base/thread.h"
#include "engines/common/socket_link.h"
#include "engines/roce/roce_link.h"
#include "stream/counter_samples.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// `what` describes the item, for the error if there is none.
template <class Item, class Member, class Value>
void erase_one(std::vector<Item>& items, Member member, const Value& value,
               const std::string& what) {
  if (std::erase_if(items, [&](const Item& item) { return item.*member == value; }) != 0) return;
  throw Error(Layer::config, "there is no " + what, "Stream::config() lists what there is.");
}

[[noreturn]] void refuse_queue(const Config& config, std::string_view interface, int id,
                               bool receives) {
  std::vector<std::string> names;
  for (const InterfaceConfig& each : config.interfaces) {
    for (const QueueConfig& queue : receives ? each.rx.queues : each.tx.queues)
      names.push_back(fmt::format("{} {}", each.name, queue.id));
  }
  throw Error(Layer::config,
              fmt::format("interface '{}' has no {} queue {}", interface,
                          receives ? "receive" : "send", id),
              names.empty() ? "None is running." : "Those running are: " + join(names) + ".");
}

}  // namespace

struct Stream::Parts : ProcessStamp {
  Parts(const Config& config, const StreamOptions& given)
      : diagnostics(given.on_warning),
        options(given),
        plan(make_plan(config, options, diagnostics)) {
    check_core(config.master_core, diagnostics);
    set_up([&] {
      running.emplace(plan, options, diagnostics);
      running->apply(plan);
    });
  }

  /// On master_core, so that the application's own thread keeps its affinity.
  void set_up(const std::function<void()>& work) const {
    Diagnostics outcome;
    start_thread("gw-setup", plan.config.master_core, [&] { outcome.guard(work); }).join();
    if (const auto error = outcome.error()) throw Error(*error);
  }

  std::unique_lock<std::mutex> lock() {
    require_own_process();
    return std::unique_lock(mutex);
  }

  std::size_t number_of(std::string_view name) const {
    const auto& interfaces = plan.config.interfaces;
    if (const auto* found = find_by(interfaces, &InterfaceConfig::name, name))
      return found - interfaces.data();
    throw Error(Layer::config, fmt::format("there is no interface named '{}'", name),
                "Use a name from the config's interfaces.");
  }

  /// The interface of this name, if it was started.
  RunningStream::Interface* find(std::string_view name) {
    if (find_by(plan.config.interfaces, &InterfaceConfig::name, name) == nullptr) return nullptr;
    RunningStream::Interface& interface = running->interface(number_of(name));
    return interface.link ? &interface : nullptr;
  }

  RunningStream::Interface& started(std::string_view name) {
    number_of(name);
    if (RunningStream::Interface* interface = find(name)) return *interface;
    throw Error(Layer::config, fmt::format("interface '{}' was not started", name),
                "Change the direction or the interfaces of StreamOptions.");
  }

  SocketLink& sockets(std::string_view name) {
    if (auto* link = dynamic_cast<SocketLink*>(started(name).link.get())) return *link;
    throw Error(Layer::config, fmt::format("interface '{}' has no socket", name),
                "Socket options are for the udp, tcp and af_packet engines.");
  }

  void change(const std::function<void(Config&)>& edit) {
    const auto turn = lock();
    if (stopped || diagnostics.error() || !options.pcap.empty()) {
      throw Error(Layer::lifecycle,
                  options.pcap.empty() ? "the stream has stopped"
                                       : "a stream that reads a capture cannot change",
                  "Make a new stream.");
    }
    Plan next = plan;
    edit(next.config);
    refit(next, options, diagnostics);
    set_up([&] { running->apply(next); });
    plan = std::move(next);
  }

  void change(std::string_view name, const std::function<void(InterfaceConfig&)>& edit) {
    change([&](Config& config) {
      started(name);
      edit(config.interfaces[number_of(name)]);
    });
  }

  Diagnostics diagnostics;
  StreamOptions options;
  Plan plan;
  std::optional<RunningStream> running;
  /// For changes and look-ups, which no packet waits for.
  std::mutex mutex;
  bool stopped = false;
  std::once_flag stopping;
};

Stream::Stream(const Config& config, const StreamOptions& options)
    : parts_(std::make_unique<Parts>(config, options)) {}

Stream::Stream(Stream&&) noexcept = default;

Stream& Stream::operator=(Stream&& other) noexcept {
  abandon_if_inherited(parts_);
  parts_ = std::move(other.parts_);
  return *this;
}

Stream::~Stream() {
  abandon_if_inherited(parts_);
}

Reorder& Stream::reorder(std::string_view name) {
  const auto lock = parts_->lock();
  std::vector<std::string> names;
  for (const InterfaceConfig& interface : config().interfaces) {
    for (const QueueConfig& queue : interface.rx.queues) {
      for (const auto& stage :
           parts_->started(interface.name).receive_side->find(queue.id)->stages()) {
        if (stage->name() == name) return *stage;
        names.push_back(stage->name());
      }
    }
  }
  throw Error(Layer::config, fmt::format("there is no reorder stage named '{}'", name),
              suggest(name, names));
}

RxQueue& Stream::rx(std::string_view interface, int queue) {
  const auto lock = parts_->lock();
  const RunningStream::Interface* found = parts_->find(interface);
  Receiver* receiver = found != nullptr ? found->receive_side->find(queue) : nullptr;
  if (receiver == nullptr) refuse_queue(config(), interface, queue, true);
  return receiver->queue();
}

TxQueue& Stream::tx(std::string_view interface, int queue) {
  const auto lock = parts_->lock();
  RunningStream::Interface* found = parts_->find(interface);
  if (found == nullptr || !found->senders.contains(queue) ||
      !found->senders[queue].transmitter.get())
    refuse_queue(config(), interface, queue, false);
  return found->senders[queue].queue();
}

RxQueue& Stream::tap(std::string_view interface) {
  const auto lock = parts_->lock();
  if (Receiver* tap = parts_->started(interface).receive_side->tap()) return tap->queue();
  throw Error(Layer::config, "this stream has no tap", "Set StreamOptions::tap.");
}

void Stream::add_region(const MemoryRegionConfig& region) {
  parts_->change([&](Config& config) { config.memory_regions.push_back(region); });
}

void Stream::remove_region(std::string_view name) {
  parts_->change([&](Config& config) {
    erase_one(config.memory_regions, &MemoryRegionConfig::name, name,
              fmt::format("region '{}'", name));
  });
}

RxQueue& Stream::add_rx_queue(std::string_view interface, const QueueConfig& queue) {
  parts_->change(interface, [&](InterfaceConfig& config) { config.rx.queues.push_back(queue); });
  return rx(interface, queue.id);
}

void Stream::remove_rx_queue(std::string_view interface, int queue) {
  parts_->change(interface, [&](InterfaceConfig& config) {
    erase_one(config.rx.queues, &QueueConfig::id, queue, fmt::format("receive queue {}", queue));
  });
}

TxQueue& Stream::add_tx_queue(std::string_view interface, const QueueConfig& queue) {
  parts_->change(interface, [&](InterfaceConfig& config) { config.tx.queues.push_back(queue); });
  return tx(interface, queue.id);
}

void Stream::remove_tx_queue(std::string_view interface, int queue) {
  parts_->change(interface, [&](InterfaceConfig& config) {
    erase_one(config.tx.queues, &QueueConfig::id, queue, fmt::format("send queue {}", queue));
  });
}

void Stream::add_rx_flow(std::string_view interface, const FlowConfig& flow) {
  parts_->change(interface, [&](InterfaceConfig& config) { config.rx.flows.push_back(flow); });
}

void Stream::remove_rx_flow(std::string_view interface, std::uint32_t flow) {
  parts_->change(interface, [&](InterfaceConfig& config) {
    erase_one(config.rx.flows, &FlowConfig::id, flow, fmt::format("receiving flow {}", flow));
  });
}

void Stream::add_tx_flow(std::string_view interface, const FlowConfig& flow) {
  parts_->change(interface, [&](InterfaceConfig& config) { config.tx.flows.push_back(flow); });
}

void Stream::remove_tx_flow(std::string_view interface, std::uint32_t flow) {
  parts_->change(interface, [&](InterfaceConfig& config) {
    erase_one(config.tx.flows, &FlowConfig::id, flow, fmt::format("sending flow {}", flow));
  });
}

ExposedMemory Stream::expose(std::string_view interface, std::string_view region) {
  const auto lock = parts_->lock();
  auto* const link = dynamic_cast<RoceLink*>(parts_->started(interface).link.get());
  if (link == nullptr) {
    throw Error(Layer::config, fmt::format("interface '{}' is not RoCE", interface),
                "Only a roce:// socket's peers can use memory.");
  }
  if (const MemoryRegionConfig* found = find_region(config(), region)) return link->expose(*found);
  throw Error(Layer::config, fmt::format("there is no region '{}'", region),
              "Stream::config() lists what there is.");
}

void Stream::set_socket_option(std::string_view interface, int level, int option,
                               std::span<const std::byte> value) {
  const auto lock = parts_->lock();
  parts_->sockets(interface).set_user_option(level, option, value);
}

void Stream::set_socket_option(std::string_view interface, int level, int option, int value) {
  set_socket_option(interface, level, option, std::as_bytes(std::span(&value, 1)));
}

int Stream::socket_option(std::string_view interface, int level, int option) const {
  const auto lock = parts_->lock();
  return parts_->sockets(interface).user_option(level, option);
}

void Stream::stop(std::chrono::nanoseconds send_timeout) noexcept {
  if (parts_->is_inherited()) return;
  // Not under the lock, so that consumers can still look their queues up while it waits for them.
  std::call_once(parts_->stopping, [&] {
    std::unique_lock lock(parts_->mutex);
    parts_->stopped = true;
    lock.unlock();
    parts_->running->stop(deadline_after(send_timeout));
  });
}

const Config& Stream::config() const noexcept {
  return parts_->plan.config;
}

std::string_view Stream::engine(std::string_view interface) const {
  const auto lock = parts_->lock();
  return name_of(parts_->plan.engines[parts_->number_of(interface)]);
}

TimeSource Stream::time_source(std::string_view interface) const {
  const auto lock = parts_->lock();
  return parts_->started(interface).receive_side->time_source();
}

std::vector<CounterSample> Stream::counters() const {
  const auto lock = parts_->lock();
  return sample_counters(config(), *parts_->running);
}

const std::vector<std::string>& Stream::substitutions() const noexcept {
  return parts_->plan.substitutions;
}

std::vector<std::string> Stream::warnings() const {
  parts_->require_own_process();
  return parts_->diagnostics.warnings();
}

std::optional<Error> Stream::error() const {
  return parts_->is_inherited() ? inherited_error() : parts_->diagnostics.error();
}

}  // namespace gpuwire
