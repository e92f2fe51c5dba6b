#include "transfer/core.h"

#include <fmt/core.h>

#include "base/text.h"

namespace gpuwire::detail {
namespace {

const TransferOptions& checked(const TransferOptions& options) {
  const auto require = [](const char* name, std::uint64_t value, std::uint64_t most) {
    if (value >= 1 && value <= most) return;
    throw Error(Layer::config, fmt::format("{} is {}", name, value),
                fmt::format("Give from 1 to {}.", most));
  };
  require("channels", options.channels, 256);
  require("workers", options.workers, 256);
  require("chunk_bytes", options.chunk_bytes, PTRDIFF_MAX);
  require("max_chunks", options.max_chunks, 1 << 20);
  if (options.rdma.traffic_class > 255 || options.rdma.service_level > 15) {
    throw Error(Layer::config, "traffic_class or service_level is out of range",
                "Give up to 255 for the first, and up to 15 for the second.");
  }
  require_timeout(options.peer_timeout, "peer_timeout");
  require_timeout(options.request_timeout, "request_timeout");
  if (options.spin < 0s || options.spin > 1h)
    throw Error(Layer::config, "spin is out of range", "Give from 0 to an hour.");
  std::vector<std::string> names = transport_names();
  names.insert(names.begin(), "auto");
  if (std::count(names.begin(), names.end(), options.transport) == 0) {
    throw Error(Layer::config, "'" + options.transport + "' is not a transport",
                suggest(options.transport, names));
  }
  return options;
}

}  // namespace

TransferCore::TransferCore(const TransferOptions& options)
    : resources(checked(options)),
      transports(make_transports(resources)),
      server(resources, transports),
      watch(std::make_shared<GpuWatch>(*resources.workers.front())),
      lease_monitor_(std::make_shared<LeaseMonitor>(resources)) {
  resources.workers.front()->call([this] { resources.workers.front()->add(watch); });
  resources.control.call([this] { resources.control.add(lease_monitor_); });
}

TransferCore::~TransferCore() {
  for (const auto& [engine, peer] : peers_) {
    if (peer->connection) peer->connection->fail(TransferStatus::peer_lost);
  }
  server.close();
  resources.stop();
}

std::unique_ptr<RegistrationState> TransferCore::add(Region region) {
  const bool is_allocation = region.shared || region.device;
  std::unique_lock lock(mutex_);
  // A part of one of the engine's own allocations can be mapped as that can, and keeps it alive.
  if (const auto below = allocated_.lower_bound(region.data);
      !is_allocation && below != allocated_.end() &&
      fits(region.data - below->first, region.size, below->second->size)) {
    region.shared = below->second->shared;
    region.device = below->second->device;
  }
  const auto added = std::make_shared<const Region>(std::move(region));
  if (is_allocation) allocated_[added->data] = added;
  lock.unlock();

  const std::string host = server.address().host();
  Message descriptor = Descriptor{resources.id, host, server.address().port(), *added}.to_bytes();
  server.add(added);
  return std::unique_ptr<RegistrationState>(
      new RegistrationState{shared_from_this(), added, std::move(descriptor), {}});
}

bool TransferCore::remove(const Region& region) {
  std::vector<std::shared_ptr<Lease>> leases;
  resources.control.call([&] { leases = lease_monitor_->take_users_of(region); });
  for (const auto& lease : leases) lease->close();
  for (const auto& lease : leases) lease->end();
  const bool confirmed = server.remove(region);
  const std::scoped_lock lock(mutex_);
  const auto whole = allocated_.find(region.data);
  if (whole != allocated_.end() && whole->second.get() == &region) allocated_.erase(whole);
  return confirmed;
}

std::shared_ptr<SessionState> TransferCore::find_session(const Region& local,
                                                         const RegionIdentity& remote) {
  std::shared_ptr<SessionState> session;
  if (const std::scoped_lock lock(mutex_); sessions_.contains({local.id, remote.id}))
    session = sessions_[{local.id, remote.id}].lock();
  const bool usable = session && session->lease->status() == TransferStatus::done &&
                      session->lease->remote.matches(remote);
  return usable ? session : nullptr;
}

std::shared_ptr<TransferCore::Peer> TransferCore::peer_for(std::uint64_t engine) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = peers_.find(engine); known != peers_.end()) return known->second;
  std::erase_if(peers_, [](const auto& entry) {
    if (entry.second.use_count() > 1) return false;
    const auto& connection = entry.second->connection;
    return !connection || connection->status() != TransferStatus::done;
  });
  return peers_[engine] = std::make_shared<Peer>();
}

void TransferCore::remember(const std::shared_ptr<SessionState>& session) {
  const std::scoped_lock lock(mutex_);
  // Only when the list has doubled, so that opening a session costs the same among any number.
  if (sessions_.size() >= 2 * sessions_at_pruning_) {
    std::erase_if(sessions_, [](const auto& entry) { return entry.second.expired(); });
    sessions_at_pruning_ = sessions_.size();
  }
  sessions_[{session->lease->local->id, session->lease->remote.id}] = session;
}

std::shared_ptr<SessionState> TransferCore::session(const RegistrationState& local,
                                                    std::span<const std::byte> descriptor,
                                                    std::string_view transport) {
  if (local.core.get() != this || local.confirmed) {
    throw Error(Layer::lifecycle, "the local registration has ended, or is another engine's",
                "Register the memory with this engine.");
  }
  const Descriptor target = Descriptor::parse(descriptor);
  if (auto known = find_session(*local.region, target.region)) return known;

  const std::shared_ptr<Peer> peer = peer_for(target.engine);
  const std::scoped_lock opening(peer->opening);
  if (auto known = find_session(*local.region, target.region)) return known;
  const bool is_new = !peer->connection || peer->connection->status() != TransferStatus::done;
  if (is_new) {
    auto connection = Connection::open(resources, target,
                                       [keeper = lease_monitor_.get()](auto& link, auto revoked) {
                                         keeper->on_change(link, revoked);
                                       });
    const std::scoped_lock listing(mutex_);
    peer->connection = std::move(connection);
  }
  auto session = std::make_shared<SessionState>();
  session->core = shared_from_this();
  session->lease = std::make_shared<Lease>(local.region, target.region, peer->connection);
  Lease& lease = *session->lease;
  // In use while it opens, so that a revocation waits for the route.
  const auto use = lease.use();
  peer->connection->check();
  resources.control.call([&] { lease_monitor_->add(session->lease); });
  try {
    lease.remote_alignment =
        Reader(peer->connection->hold(lease.id, target.region)).get<std::uint64_t>();
  } catch (const Error&) {
    // The target would soon drop a connection that has shown no key.
    if (is_new) peer->connection->fail(TransferStatus::peer_lost);
    throw;
  }
  choose_route(*session, transport.empty() ? resources.options.transport : transport);
  remember(session);
  return session;
}

void TransferCore::choose_route(SessionState& session, std::string_view transport) {
  Lease& lease = *session.lease;
  const bool automatic = transport == "auto";
  std::string passed_over;
  for (const NamedTransport& named : transports) {
    if (!automatic && named.name != transport) continue;
    try {
      lease.adopt(named.transport->open({lease.local, lease.remote, lease.connection, lease.id,
                                         automatic, lease.bind_ask(named.name)}));
      session.transport = named.name;
      session.reason = lease.route->method + passed_over;
      return;
    } catch (const Error& error) {
      lease.connection->check();
      if (!automatic || &named == &transports.back()) {
        throw Error(error.layer(), fmt::format("cannot use {}: {}", named.name, error.what()),
                    error.advice());
      }
      passed_over += fmt::format("; not {}: {}", named.name, error.what());
    }
  }
}

}  // namespace gpuwire::detail
