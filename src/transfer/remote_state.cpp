#include "transfer/remote_state.h"

#include <fmt/core.h>

#include "base/text.h"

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
      connection(core->open_connection(of_engine(target))),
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
  opener_.stop();
}

std::vector<RemoteRegistration> RemoteState::learn(const Descriptor& descriptor) {
  if (descriptor.engine != engine_id_) {
    throw Error(Layer::input,
                "the descriptor is not from the engine '" + connection->peer_name + "'",
                "If the peer has restarted, connect to it again.");
  }
  connection->require_unrevoked(descriptor);
  const std::scoped_lock lock(mutex_);
  if (descriptor.is_of_engine()) {
    listed_.clear();
    regions_.clear();
    ids_by_name_.clear();
  }
  std::vector<RemoteRegistration> told;
  for (const RegionDescription& region : descriptor.regions()) {
    const RegionIdentity& identity = region.identity;
    told.push_back(
        {identity.id, identity.size, identity.kind, region.is_read_only, std::string(region.name)});
    if (regions_.emplace(identity.id, Known{identity, region.is_read_only, region.tensor}).second)
      listed_.push_back(told.back());
    if (!region.name.empty()) ids_by_name_[told.back().name] = identity.id;
  }
  return told;
}

std::vector<RemoteRegistration> RemoteState::registrations() {
  const std::scoped_lock lock(mutex_);
  return listed_;
}

Selection RemoteState::select(std::string_view tensor_name) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = ids_by_name_.find(tensor_name); found != ids_by_name_.end())
    return {found->second, regions_.at(found->second).tensor};
  std::vector<std::string> names;
  names.reserve(ids_by_name_.size());
  for (const auto& [known, id] : ids_by_name_) names.push_back(known);
  throw Error(Layer::input,
              fmt::format("'{}' has no tensor named '{}'", connection->peer_name, tensor_name),
              names.empty()
                  ? "Have the peer register it by that name before it makes its descriptor."
                  : suggest(std::string(tensor_name), names));
}

Selection RemoteState::select(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = regions_.find(id); found != regions_.end())
    return {id, found->second.tensor};
  throw Error(Layer::input, fmt::format("'{}' has no registration {}", connection->peer_name, id),
              "Pass its descriptor to add().");
}

LeaseSource::PairDescription RemoteState::describe_pair(std::uint64_t local, std::uint64_t remote) {
  std::shared_ptr<const Region> own = core->find_region(local);
  if (!own)
    throw Refusal(TransferStatus::stale, fmt::format("this engine has no registration {}", local));
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(remote);
  if (found == regions_.end())
    throw Refusal(TransferStatus::stale,
                  fmt::format("no descriptor from '{}' has listed registration {}",
                              connection->peer_name, remote));
  const Known& known = found->second;
  return {std::move(own), known.identity, known.is_read_only,
          has_gaps(known.tensor, known.identity.size)};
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

Operation& RemoteState::lend() {
  const std::scoped_lock lock(mutex_);
  const auto idle = find_idle();
  if (idle == returned_.end()) {
    lent_.emplace_front(*core, static_cast<LeaseSource&>(*this), connection);
  } else {
    lent_.splice(lent_.begin(), returned_, idle);
  }
  lent_.front().place = lent_.begin();
  return lent_.front();
}

void RemoteState::take_back(Operation& operation) noexcept {
  const std::scoped_lock lock(mutex_);
  returned_.splice(returned_.begin(), lent_, operation.place);
  while (returned_.size() > kMostSpare && returned_.back().poll() != TransferStatus::pending) {
    // Freeing its GPU memory may wait for the GPU.
    auto spare = std::make_shared<Operations>();
    spare->splice(spare->begin(), returned_, std::prev(returned_.end()));
    opener_.defer([freed = std::move(spare)] {});
  }
}

bool RemoteState::wait_all(TimePoint deadline) noexcept {
  const auto is_pending = [](Operation& each) { return each.poll() == TransferStatus::pending; };
  const auto have_ended = [&] {
    const std::scoped_lock lock(mutex_);
    return std::ranges::none_of(lent_, is_pending) && std::ranges::none_of(returned_, is_pending);
  };
  // A GPU wakes nobody.
  while (
      !core->resources.finished.wait_until(std::min(deadline, deadline_after(200us)), have_ended)) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

void RemoteState::close() noexcept {
  connection->notifications().flush();
  connection->fail(TransferStatus::cancelled, "was disconnected by this side");
  wait_all(kNever);
}

std::shared_ptr<Lease> RemoteState::lease_for(std::uint64_t local, const RegionIdentity& remote) {
  if (auto known = leases_.find({local, remote.id})) return known;
  const auto lease =
      core->open_lease(connection, local, remote, generation_, core->resources.options.transport);
  leases_.put({local, remote.id}, lease);
  return lease;
}

}  // namespace gpuwire::detail
