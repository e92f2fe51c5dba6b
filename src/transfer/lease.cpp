#include "transfer/lease.h"

#include "base/diagnostics.h"
#include "transfer/relay.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kSweepEvery = 50ms;
/// Added to that, so that sweeps take a small part of the control thread's time.
constexpr Duration kSweepDelayPerItem = 1us;
constexpr Duration kSweepWhileClosing = 200us;

}  // namespace

void Lease::open_route(const NamedTransport& named, bool is_automatic) {
  const SessionSetup opening = setup(named, is_automatic);
  std::unique_ptr<Route> opened = named.transport->open(opening);
  if (opened->packing && opened->packing->is_required) {
    relay_ = open_relay(resources_, named, opening, *opened->packing);
    has_tried_relay_ = true;
  }
  named_ = &named;
  transport = named.name;
  reason = (relay_ ? relay_->method : "") + opened->method;
  route.reset(opened.release(), [peer = connection, lease = id, use = connection_use_,
                                 socket = named.is_direct ? connection->keep_socket()
                                                          : nullptr](Route* ended) mutable {
    delete ended;
    peer->release(lease);
    use.reset();
    socket.reset();
  });
}

void Lease::try_to_open_relay() {
  const std::scoped_lock lock(opening_relay_);
  if (has_tried_relay()) return;
  // Without it, the route moves each piece by itself.
  Diagnostics().guard(
      [this] { relay_ = open_relay(resources_, *named_, setup(*named_, false), *route->packing); });
  has_tried_relay_.store(true, std::memory_order_release);
}

void Lease::end() {
  close();
  // Each request has a deadline, which a sweep enforces.
  while (!is_idle()) {
    resources_.supervisor.sweep(Clock::now());
    if (!is_idle()) std::this_thread::sleep_for(kSweepWhileClosing);
  }
  std::call_once(released_, [this] {
    if (!route) connection->release(id);
    relay_.reset();
    route.reset();
    connection_use_.reset();
  });
}

void LeaseMonitor::add(std::shared_ptr<Lease> lease) {
  Lease& added = *lease;
  by_local_[{added.local->id, added.id}] = std::move(lease);
  by_remote_[{added.remote.id, added.id}] = &added;
  resources_.control.wake(*this);
}

std::shared_ptr<Lease> LeaseMonitor::take(Leases::iterator entry) {
  by_remote_.erase({entry->second->remote.id, entry->second->id});
  return std::move(by_local_.extract(entry).mapped());
}

void LeaseMonitor::on_change(const Connection& connection, std::optional<std::uint64_t> revoked) {
  resources_.control.wake(*this);
  if (!revoked) {
    next_sweep_ = kAtOnce;
    return;
  }
  const auto end = by_remote_.upper_bound({*revoked, UINT64_MAX});
  for (auto entry = by_remote_.lower_bound({*revoked, 0}); entry != end; ++entry) {
    Lease& lease = *entry->second;
    if (lease.connection.get() != &connection) continue;
    lease.close();
    closing_.emplace(lease.local->id, lease.id);
  }
}

std::vector<std::shared_ptr<Lease>> LeaseMonitor::take_users_of(const Region& region) {
  std::vector<std::shared_ptr<Lease>> users;
  const auto end = by_local_.upper_bound({region.id, UINT64_MAX});
  for (auto entry = by_local_.lower_bound({region.id, 0}); entry != end;)
    users.push_back(take(entry++));
  return users;
}

TimePoint LeaseMonitor::service() {
  const TimePoint now = Clock::now();
  const bool is_due = now >= next_sweep_;
  const std::size_t requests = is_due || !closing_.empty() ? resources_.supervisor.sweep(now) : 0;
  const auto delay = [](std::size_t items) {
    return kSweepDelayPerItem * static_cast<Duration::rep>(items);
  };
  if (is_due) {
    for (const auto& [key, lease] : by_local_) {
      if (lease->status() != TransferStatus::done) closing_.insert(key);
    }
    next_sweep_ = now + kSweepEvery + delay(by_local_.size() + requests);
  }
  std::erase_if(closing_, [&](const Key& key) {
    const auto entry = by_local_.find(key);
    if (entry == by_local_.end()) return true;
    if (!entry->second->is_idle()) return false;
    // Moved, so that what it owns is never freed on this thread.
    resources_.blocking_loop.defer([ended = take(entry)] { ended->end(); });
    return true;
  });
  if (by_local_.empty()) return kNever;
  return closing_.empty() ? next_sweep_ : now + kSweepWhileClosing + delay(requests);
}

}  // namespace gpuwire::detail
