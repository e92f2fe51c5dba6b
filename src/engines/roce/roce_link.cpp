#include "engines/roce/roce_link.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/eventfd.h>

#include "base/thread.h"

namespace gpuwire::detail {
namespace {

constexpr int kResolveMs = 1000;
constexpr Duration kCallEvery = 100ms;
constexpr Duration kTick = 10ms;

}  // namespace

RoceInbox::RoceInbox(const RdmaDevice& device, const NetworkLink::Source& source,
                     std::uint32_t wanted_depth, Diagnostics& diagnostics)
    : slots(device, source, std::min<std::size_t>(source.longest, device.link.max_msg_sz),
            std::clamp<std::size_t>(kNicRingBytes / source.longest, 2, 2 * wanted_depth) + 4,
            diagnostics),
      depth(std::min<std::size_t>(wanted_depth, (slots.count() - 2) / 2)),
      free(slots.count()),
      fetches(slots.count()),
      fetched(slots.count()),
      notifier(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!notifier) refuse_verb("make an event file", errno);
  for (std::uint32_t slot = 0; slot < slots.count(); ++slot) free.push(slot);
}

void RoceInbox::notify() const {
  eventfd_write(notifier.get(), 1);
}

RoceLink::RoceLink(const InterfaceConfig& interface, Diagnostics& diagnostics)
    : name(interface.name),
      config(interface.roce_config.value_or(RoceConfig{})),
      diagnostics_(diagnostics),
      connections_(kMostConnections, interface.socket_config->reply_to) {
  const SocketConfig& socket = *interface.socket_config;
  if (socket.mode == SocketMode::client)
    remote_ = SocketAddress::resolve(*parse_endpoint(socket.remote_addr), AF_UNSPEC);
  if (const auto local = parse_endpoint(socket.local_addr))
    local_ = SocketAddress::resolve(*local, remote_ ? remote_->family() : AF_UNSPEC);
  events_.reset(cm().create_event_channel());
  if (!events_) {
    throw Error(Layer::device, "cannot reach the RDMA connection manager: " + describe_errno(),
                "Load the module rdma_ucm; a container also needs /dev/infiniband/rdma_cm.");
  }
  events_file_.emplace(events_->fd);
  fcntl(events_->fd, F_SETFL, O_NONBLOCK);
  find_device(local_.value_or(SocketAddress{}));

  const ibv_device_attr& most = device_->limits.orig_attr;
  most_expected_ = std::min<std::uint32_t>(config.rx_depth != 0 ? config.rx_depth : 512,
                                           std::min(most.max_qp_wr, most.max_cqe / 2 - 2));
  arrivals_.emplace(*device_, 2 * most_expected_ + 4);
  if (!remote_ && cm().listen(anchor_.get(), kMostConnections) != 0)
    refuse_verb("listen on " + socket.local_addr, errno);
}

CmPtr<rdma_cm_id> RoceLink::make_id() const {
  rdma_cm_id* made = nullptr;
  if (cm().create_id(events_.get(), &made, nullptr, RDMA_PS_TCP) != 0)
    refuse_verb("make a connection's id", errno);
  return CmPtr<rdma_cm_id>(made);
}

/// Memory is registered before any peer is there, so the address has to name one device.
void RoceLink::find_device(const SocketAddress& address) {
  anchor_ = make_id();
  SocketAddress own = address;
  if (remote_) own.v4.sin_port = 0;  // Each call binds the port.
  int code = local_ && cm().bind_addr(anchor_.get(), &own.any) != 0 ? errno : 0;
  if (code == 0 && remote_ && anchor_->verbs == nullptr) {
    code = cm().resolve_addr(anchor_.get(), nullptr, &remote_->any, kResolveMs) != 0 ? errno : 0;
    const auto event = code == 0 ? next_event(deadline_after(5s)) : std::nullopt;
    if (!event || event->event != RDMA_CM_EVENT_ADDR_RESOLVED) {
      throw Error(Layer::connection,
                  fmt::format("interface '{}': no RDMA device reaches {}", name, remote_->host()),
                  "Check the route, or give this side's address in local_addr to wait for it.");
    }
  }
  if (code == EADDRINUSE) {
    throw Error(Layer::system,
                fmt::format("interface '{}': {} is in use", name, own.to_string("roce")),
                "End the program that has it, or choose another port.");
  }
  if (anchor_->verbs == nullptr) {
    throw Error(
        Layer::device,
        fmt::format("interface '{}': {} is not the address of an RDMA device", name, own.host()),
        "Give the address of its network interface; `gpuwire doctor` lists them.");
  }
  device_.emplace(anchor_->verbs, anchor_->port_num);
}

std::unique_ptr<RxEngine> RoceLink::add_source(const Source& source) {
  const std::size_t fitting = std::max<std::size_t>(source.buffer_bytes / source.longest / 2, 2);
  const auto depth =
      config.rx_depth != 0 ? most_expected_ : std::min<std::size_t>(fitting, most_expected_);
  inbox_ = std::make_unique<RoceInbox>(*device_, source, depth, diagnostics_);
  published_inbox_ = inbox_.get();
  return make_roce_receiver(*this);
}

std::unique_ptr<TxEngine> RoceLink::add_sink(const Sink& sink) {
  return make_roce_sender(*this, sink);
}

void RoceLink::steer(const FlowTable&, const Steering&) {
  if (connection_thread_.joinable()) return;
  connection_thread_ =
      start_thread("gw-roce", {}, [this](const std::stop_token& stop) { keep(stop); });
}

ExposedMemory RoceLink::expose(const MemoryRegionConfig& region) {
  const auto allows = [&](MemoryAccess access) {
    return std::count(region.access.begin(), region.access.end(), access) != 0;
  };
  const int access =
      (allows(MemoryAccess::rdma_read) ? IBV_ACCESS_REMOTE_READ : 0) |
      (allows(MemoryAccess::rdma_write) ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0);
  if (access == 0) {
    throw Error(Layer::config, fmt::format("region '{}' gives peers no access", region.name),
                "Add rdma_read or rdma_write to its access.");
  }
  if (!exposed_.contains(region.name)) {
    Buffer memory(region.num_bufs * region.buf_size,
                  {region.kind, region.affinity, "region '" + region.name + "'"}, &diagnostics_);
    MemoryKey key =
        region.kind == MemoryKind::device
            ? MemoryKey::of_gpu(*device_, memory.as<std::byte>(), region.affinity, access)
            : MemoryKey(*device_, memory.as<std::byte>(), access);
    if (!key) throw no_gpudirect(*device_, region.affinity);
    exposed_.emplace(region.name, Exposure{std::move(memory), std::move(key)});
  }
  const Exposure& exposure = exposed_.at(region.name);
  return {exposure.memory.as<std::byte>(),
          {address_of(exposure.memory.data()), exposure.key.rkey()}};
}

void RoceLink::on_failure(RoceConnection& connection, ibv_wc_status status) {
  if (status != IBV_WC_WR_FLUSH_ERR && !connection.ended) failure_ = status;
  connection.end();
}

/// The event is a copy, and has been acknowledged, so its id may be destroyed.
std::optional<rdma_cm_event> RoceLink::next_event(TimePoint deadline) const {
  rdma_cm_event* event = nullptr;
  while (cm().get_cm_event(events_.get(), &event) != 0) {
    if (Clock::now() >= deadline) return std::nullopt;
    await(events_->fd, POLLIN, deadline);
  }
  const rdma_cm_event copy = *event;
  cm().ack_cm_event(event);
  return copy;
}

void RoceLink::keep(const std::stop_token& stop) {
  const TimePoint started = Clock::now();
  while (!stop.stop_requested()) {
    // A client may be started a moment before its server.
    if (established_ != 0 || Clock::now() - started > 3s) review(false);
    try {
      connections_.remove_if([&](const RoceConnection& connection) {
        return connection.retired || (connection.ended && inbox() == nullptr);
      });
      const auto list = connections_.copy();
      if (remote_ && !resolving_ && Clock::now() >= next_call_ && list.size() < kMostConnections &&
          std::all_of(list.begin(), list.end(), [](auto& each) { return each->ended.load(); }))
        start_call();
      if (const auto event = next_event(deadline_after(kTick))) on_event(*event);
    } catch (const std::exception& failure) {
      call_failure_ = failure.what();
      if (!remote_) diagnostics_.warn(fmt::format("interface '{}': {}", name, failure.what()));
      resolving_.reset();
      next_call_ = deadline_after(kCallEvery);
    }
  }
}

void RoceLink::start_call() {
  next_call_ = deadline_after(kCallEvery);
  resolving_ = make_id();
  if (cm().resolve_addr(resolving_.get(), local_ ? &local_->any : nullptr, &remote_->any,
                        kResolveMs) != 0)
    refuse_verb("look the server up", errno);
}

void RoceLink::on_event(const rdma_cm_event& event) {
  std::shared_ptr<RoceConnection> connection;
  for (const auto& each : connections_.copy()) {
    if (each->cm_id() == event.id) connection = each;
  }
  const bool is_resolving = resolving_ && event.id == resolving_.get();
  try {
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      on_caller(CmPtr<rdma_cm_id>(event.id), event.param.conn);
    } else if (event.id == anchor_.get() && event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      diagnostics_.fail(Error(Layer::device,
                              fmt::format("interface '{}': {} has gone", name, device_->name()),
                              "Start again when it is back."));
    } else if (is_resolving && event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
      if (cm().resolve_route(event.id, kResolveMs) != 0) refuse_verb("find a route", errno);
    } else if (is_resolving && event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
      connection = make_connection(std::move(resolving_));
      if (connection) connection->call();
    } else if (connection && (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE ||
                              event.event == RDMA_CM_EVENT_ESTABLISHED)) {
      if (remote_) connection->on_answer();
      connection->established = true;
      ++established_;
    } else if ((connection || is_resolving) && event.event != RDMA_CM_EVENT_ADDR_CHANGE) {
      if (!connection || !connection->ended) call_failure_ = cm().event_str(event.event);
      if (connection) connection->end();
      if (is_resolving) resolving_.reset();
    }
  } catch (const Error&) {
    if (connection) connection->end();
    throw;
  }
}

/// Null if there is no room for it. Its id then goes, which turns a caller away.
std::shared_ptr<RoceConnection> RoceLink::make_connection(CmPtr<rdma_cm_id> route) {
  const auto others = connections_.copy();
  if (others.size() == kMostConnections || route->verbs != device_->context()) return nullptr;
  auto connection =
      std::make_shared<RoceConnection>(std::move(route), made_ + 1, *device_, config.transport_mode,
                                       arrivals_->get(), most_expected_);
  if (RoceInbox* const box = inbox()) {
    // The peer may send as soon as it is answered, and UC does not try again.
    const bool is_alone =
        std::all_of(others.begin(), others.end(), [](auto& each) { return each->ended.load(); });
    connection->expect(box->slots, box->free, is_alone ? box->depth : 1);
    if (connection->expected == 0) return nullptr;
  }
  ++made_;
  connections_.add(connection);
  if (inbox() != nullptr) inbox()->notify();
  return connection;
}

void RoceLink::on_caller(CmPtr<rdma_cm_id> route, const rdma_conn_param& caller) {
  const std::shared_ptr<RoceConnection> connection = make_connection(std::move(route));
  turned_away_ += connection ? 0 : 1;
  try {
    if (connection) connection->accept(caller);
  } catch (const Error&) {
    connection->end();
    throw;
  }
}

void RoceLink::close(Diagnostics& /*diagnostics*/) {
  connection_thread_ = {};
  for (const auto& connection : connections_.copy()) connection->end();
  review(true);
}

void RoceLink::review(bool is_final) {
  std::vector<std::string> warnings;
  const auto warn = [&](const std::string& what) {
    warnings.push_back(fmt::format("interface '{}' {}", name, what));
  };
  if (remote_ && established_ == 0)
    warn(fmt::format("could not connect to {}: {}", remote_->to_string("roce"), call_failure_));
  if (remote_ && established_ > 1) warn("had to connect again, so messages may have been lost");
  if (turned_away_ != 0)
    warn(fmt::format("turned {} calls away, for want of room; raise rx_depth", turned_away_));
  if (failure_ != IBV_WC_SUCCESS)
    warn(std::string("lost a connection: ") + verbs().wc_status_str(failure_));
  diagnostics_.review(this, warnings, is_final);
}

}  // namespace gpuwire::detail
