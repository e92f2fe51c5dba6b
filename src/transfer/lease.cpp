#include "transfer/lease.h"

#include "transfer/operation.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kSweepEvery = 50ms;
constexpr Duration kSweepWhileClosing = 200us;

}  // namespace

void Lease::adopt(std::unique_ptr<Route> opened) {
  route.reset(opened.release(), [peer = connection, lease = id](Route* ended) {
    delete ended;
    peer->release(lease);
  });
}

void Lease::add(Operation& operation) {
  const std::scoped_lock lock(mutex_);
  operations_.insert(&operation);
}

void Lease::remove(Operation& operation) {
  const std::scoped_lock lock(mutex_);
  operations_.erase(&operation);
}

bool Lease::sweep(TimePoint now) {
  if (users_.load() == 0) return true;
  const std::scoped_lock lock(mutex_);
  for (Operation* operation : operations_) operation->supervise(now);
  return users_.load() == 0;
}

void Lease::end() {
  close();
  // Each request has a deadline, which sweep() enforces.
  while (!sweep(Clock::now())) std::this_thread::sleep_for(kSweepWhileClosing);
  std::call_once(released_, [this] {
    if (!route) connection->release(id);
    route.reset();
  });
}

void LeaseKeeper::add(std::shared_ptr<Lease> lease) {
  leases_.push_back(std::move(lease));
  resources_.control.wake(*this);
}

void LeaseKeeper::on_change(const Connection& connection, std::optional<std::uint64_t> revoked) {
  for (const auto& lease : leases_) {
    if (lease->connection.get() == &connection && lease->remote.id == revoked) lease->close();
  }
  resources_.control.wake(*this);
}

std::vector<std::shared_ptr<Lease>> LeaseKeeper::take_users_of(const Region& region) {
  std::vector<std::shared_ptr<Lease>> users;
  std::erase_if(leases_, [&](const auto& lease) {
    if (lease->local.get() == &region) users.push_back(lease);
    return lease->local.get() == &region;
  });
  return users;
}

TimePoint LeaseKeeper::service() {
  const TimePoint now = Clock::now();
  bool closing = false;
  std::erase_if(leases_, [&](std::shared_ptr<Lease>& lease) {
    const bool closed = lease->verdict() != TransferStatus::done;
    const bool idle = lease->sweep(now);
    closing |= closed && !idle;
    if (!closed || !idle) return false;
    // Moved, so that what it owns is never freed on this thread.
    resources_.chores.defer([ended = std::move(lease)] { ended->end(); });
    return true;
  });
  return leases_.empty() ? kNever : now + (closing ? kSweepWhileClosing : kSweepEvery);
}

}  // namespace gpuwire::detail
