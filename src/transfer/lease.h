#pragma once

#include <map>
#include <mutex>
#include <set>

#include "transfer/connection.h"
#include "transfer/transport.h"

namespace gpuwire::detail {

/// The inside of a session: its hold on a remote region, and a count of what uses that. Once
/// closed it admits nothing; once idle as well, its route is destroyed and the target is told.
class Lease {
 public:
  Lease(Resources& resources, std::shared_ptr<const Region> local_region,
        const RegionIdentity& remote_region, std::shared_ptr<Connection> peer)
      : local(std::move(local_region)),
        remote(remote_region),
        connection(std::move(peer)),
        resources_(resources) {}

  /// Done while it is usable.
  TransferStatus status() const {
    const TransferStatus own = status_.load();
    return own != TransferStatus::done ? own : connection->status();
  }
  /// If this returns done, the route lives until leave().
  TransferStatus enter() {
    // Pairs with close() and idle(): either this sees the status, or they see the user.
    users_.fetch_add(1);
    const TransferStatus now = status();
    if (now != TransferStatus::done) leave();
    return now;
  }
  void leave() { users_.fetch_sub(1); }
  /// Enters for a scope. Null if it is closed.
  auto use() {
    const auto leaves = [](Lease* lease) { lease->leave(); };
    return std::unique_ptr<Lease, decltype(leaves)>(
        enter() == TransferStatus::done ? this : nullptr, leaves);
  }

  /// Makes it stale, unless its connection has failed.
  void close() {
    if (status() == TransferStatus::done) status_ = TransferStatus::stale;
  }
  /// Closes it, waits until it is idle, and destroys the route. Not on a worker or control thread.
  void end();
  bool is_idle() const { return users_.load() == 0; }

  /// Asks the target's transport of this name.
  SessionSetup::Ask bind_ask(const std::string& name) const {
    return [this, name](auto details) { return connection->ask(id, name, details); };
  }
  /// Sets `route`, `transport` and `reason`. It waits for the peer, and throws Error.
  void open_route(const NamedTransport& named, bool is_automatic);

  // For a route that has `packing`, by a user of the lease.
  /// Opens the relay unless that has been tried. It may wait for the peer.
  void try_to_open_relay();
  bool has_tried_relay() const { return has_tried_relay_.load(std::memory_order_acquire); }
  /// Once it has been tried. Null if it could not be opened.
  Route* relay() const { return relay_.get(); }

  const std::uint64_t id = random_word();
  const std::shared_ptr<const Region> local;
  const RegionIdentity remote;
  const std::shared_ptr<Connection> connection;
  // Set while it is being opened.
  std::uint64_t remote_alignment = 0;
  bool is_remote_read_only = false;
  std::string transport;
  std::string reason;
  /// The target is told once this has gone, so a copy of it keeps the remote region usable.
  std::shared_ptr<Route> route;

 private:
  SessionSetup setup(const NamedTransport& named, bool is_automatic) const {
    return {local, remote, is_remote_read_only, connection, id, is_automatic, bind_ask(named.name)};
  }

  Resources& resources_;
  const NamedTransport* named_ = nullptr;
  std::atomic<TransferStatus> status_{TransferStatus::done};
  std::atomic<std::uint32_t> users_{0};
  std::mutex opening_relay_;
  std::shared_ptr<Route> relay_;
  std::atomic<bool> has_tried_relay_{false};
  std::shared_ptr<void> connection_use_ = connection->use();
  std::once_flag released_;
};

/// Watches an engine's leases from the control thread, and ends those that have closed.
class LeaseMonitor : public EventLoop::Source {
 public:
  explicit LeaseMonitor(Resources& resources) : resources_(resources) {}

  // From the control thread.
  void add(std::shared_ptr<Lease> lease);
  void on_change(const Connection& connection, std::optional<std::uint64_t> revoked);
  /// Hands over those whose local side is `region`, for the caller to end.
  std::vector<std::shared_ptr<Lease>> take_users_of(const Region& region);

 private:
  using Key = std::pair<std::uint64_t, std::uint64_t>;  ///< A region's id, then a lease's.
  using Leases = std::map<Key, std::shared_ptr<Lease>>;

  TimePoint service() override;
  std::shared_ptr<Lease> take(Leases::iterator entry);

  Resources& resources_;
  Leases by_local_;
  std::map<Key, Lease*> by_remote_;
  std::set<Key> closing_;  ///< Keys of by_local_, unless they have been taken since.
  TimePoint next_sweep_ = kAtOnce;
};

}  // namespace gpuwire::detail
