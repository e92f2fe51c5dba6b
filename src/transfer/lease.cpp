#include "transfer/lease.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kSweepEvery = 50ms;
/// Added to that, so that sweeps take a small part of the control thread's time.
constexpr Duration kSweepDelayPerLease = 1us;
constexpr Duration kSweepWhileClosing = 200us;

}  // namespace

void Lease::adopt(std::unique_ptr<Route> opened, bool is_direct) {
  route.reset(opened.release(),
              [peer = connection, lease = id, use = connection_use_,
               socket = is_direct ? connection->keep_socket() : nullptr](Route* ended) mutable {
                delete ended;
                peer->release(lease);
                use.reset();
                socket.reset();
              });
}

void Lease::add(Supervised& request) {
  const std::scoped_lock lock(mutex_);
  requests_.insert(&request);
}

void Lease::remove(Supervised& request) {
  const std::scoped_lock lock(mutex_);
  requests_.erase(&request);
}

bool Lease::sweep(TimePoint now) {
  if (users_.load() == 0) return true;
  const std::scoped_lock lock(mutex_);
  for (Supervised* request : requests_) request->supervise(now);
  return users_.load() == 0;
}

void Lease::end() {
  close();
  // Each request has a deadline, which sweep() enforces.
  while (!sweep(Clock::now())) std::this_thread::sleep_for(kSweepWhileClosing);
  std::call_once(released_, [this] {
    if (!route) connection->release(id);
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
  if (now >= next_sweep_) {
    for (const auto& [key, lease] : by_local_) {
      lease->sweep(now);
      if (lease->status() != TransferStatus::done) closing_.insert(key);
    }
    next_sweep_ = now + kSweepEvery + kSweepDelayPerLease * std::ssize(by_local_);
  }
  std::erase_if(closing_, [&](const Key& key) {
    const auto entry = by_local_.find(key);
    if (entry == by_local_.end()) return true;
    if (!entry->second->sweep(now)) return false;
    // Moved, so that what it owns is never freed on this thread.
    resources_.blocking_loop.defer([ended = take(entry)] { ended->end(); });
    return true;
  });
  if (by_local_.empty()) return kNever;
  return closing_.empty() ? next_sweep_ : now + kSweepWhileClosing;
}

}  // namespace gpuwire::detail
