#include "transfer/remote_state.h"

namespace gpuwire::detail {
namespace {

/// Operations that are kept for later requests.
constexpr std::size_t kMostSpare = 64;

const Descriptor& of_engine(const Descriptor& target) {
  if (target.is_of_engine()) return target;
  throw Error(Layer::input, "this is the descriptor of one registration, not of an engine",
              "Pass the peer's TransferEngine::descriptor(), or open a session instead.");
}

}  // namespace

RemoteState::RemoteState(std::shared_ptr<TransferCore> engine, const Descriptor& target)
    : core(std::move(engine)),
      name(of_engine(target).name),
      workers(core->resources.block_workers()),
      connection(core->open_connection(target)),
      engine_id_(target.engine),
      generation_(target.generation) {
  try {
    connection->greet(target);
    learn(target);
  } catch (...) {
    connection->fail(TransferStatus::peer_lost);
    throw;
  }
}

RemoteState::~RemoteState() {
  wait_all(kNever);  // Each request has a deadline.
  close();
  opener.stop();
}

std::vector<RemoteRegistration> RemoteState::learn(const Descriptor& descriptor) {
  if (descriptor.engine != engine_id_) {
    throw Error(Layer::input, "the descriptor is not from the engine '" + name + "'",
                "If the peer has restarted, connect to it again.");
  }
  connection->require_unrevoked(descriptor);
  const std::scoped_lock lock(mutex_);
  if (descriptor.is_of_engine()) {
    listed_.clear();
    regions_.clear();
  }
  std::vector<RemoteRegistration> told;
  for (const DescribedRegion& region : descriptor.regions()) {
    const RegionIdentity& identity = region.identity;
    told.push_back({identity.id, identity.size, identity.kind, region.is_read_only != 0});
    if (regions_.emplace(identity.id, region).second) listed_.push_back(told.back());
  }
  return told;
}

std::vector<RemoteRegistration> RemoteState::registrations() {
  const std::scoped_lock lock(mutex_);
  return listed_;
}

std::optional<DescribedRegion> RemoteState::find_region(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(id);
  return found != regions_.end() ? std::optional(found->second) : std::nullopt;
}

RemoteState::Operations::iterator RemoteState::find_idle() {
  // The most recent are likeliest to have the right routes. Thousands may be pending, so only a few
  // are tried, and then the oldest.
  constexpr int kMostTries = 8;
  auto each = returned_.begin();
  for (int tries = 0; each != returned_.end() && tries < kMostTries; ++each, ++tries) {
    if (each->poll() != TransferStatus::pending) return each;
  }
  if (each == returned_.end()) return each;
  const auto oldest = std::prev(returned_.end());
  if (oldest->poll() != TransferStatus::pending) return oldest;
  returned_.splice(returned_.begin(), returned_, oldest);  // It must not hide the others for good.
  return returned_.end();
}

BlockOperation& RemoteState::lend() {
  const std::scoped_lock lock(mutex_);
  const auto idle = find_idle();
  if (idle == returned_.end()) {
    lent_.emplace_front(*this);
  } else {
    lent_.splice(lent_.begin(), returned_, idle);
  }
  lent_.front().place = lent_.begin();
  return lent_.front();
}

void RemoteState::take_back(BlockOperation& operation) noexcept {
  const std::scoped_lock lock(mutex_);
  returned_.splice(returned_.begin(), lent_, operation.place);
  while (returned_.size() > kMostSpare && returned_.back().poll() != TransferStatus::pending) {
    // Freeing its GPU memory may wait for the GPU.
    auto spare = std::make_shared<Operations>();
    spare->splice(spare->begin(), returned_, std::prev(returned_.end()));
    opener.defer([freed = std::move(spare)] {});
  }
}

bool RemoteState::wait_all(TimePoint deadline) noexcept {
  const auto is_pending = [](const BlockOperation& each) {
    return each.poll() == TransferStatus::pending;
  };
  return core->resources.finished.wait_until(deadline, [&] {
    const std::scoped_lock lock(mutex_);
    return std::ranges::none_of(lent_, is_pending) && std::ranges::none_of(returned_, is_pending);
  });
}

void RemoteState::close() noexcept {
  connection->notifications().flush();
  connection->fail(TransferStatus::cancelled, "was disconnected by this side");
  wait_all(kNever);
}

std::shared_ptr<Lease> RemoteState::lease_for(std::uint64_t local, const RegionIdentity& remote) {
  if (auto known = leases_.find({local, remote.id})) return known;
  const auto lease = core->open_lease(connection, local, remote, generation_,
                                      core->resources.options.transport, workers);
  leases_.put({local, remote.id}, lease);
  return lease;
}

}  // namespace gpuwire::detail
