#include "transfer/core.h"

#include <fmt/core.h>

#include <thread>

#include "base/text.h"

namespace gpuwire::detail {
namespace {

TransferOptions completed(TransferOptions options) {
  const auto require = [](const char* name, std::uint64_t value, std::uint64_t most) {
    if (value >= 1 && value <= most) return;
    throw Error(Layer::config, fmt::format("{} is {}", name, value),
                fmt::format("Give from 1 to {}.", most));
  };
  for (const auto& [name, count] :
       {std::pair("channels", options.channels), std::pair("workers", options.workers),
        std::pair("block_workers", options.block_workers)}) {
    if (count != 0) require(name, count, 256);
  }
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
  if (!options.secret.empty() &&
      std::exchange(options.encryption, Encryption::on) == Encryption::off) {
    throw Error(Layer::config, "a secret needs encryption, which is off",
                "Leave one of the two out.");
  }
  // Short enough for a string to hold without allocating.
  if (options.name.empty()) options.name = fmt::format("{:015x}", random_word() >> 4);
  require("the name's length", options.name.size(), kLongestName);
  return options;
}

}  // namespace

TransferCore::TransferCore(const TransferOptions& options)
    : resources(completed(options)),
      transports(make_transports(resources)),
      server(resources, transports),
      watch(std::make_shared<GpuWatch>(resources.workers.front())),
      lease_monitor_(std::make_shared<LeaseMonitor>(resources)) {
  resources.workers.front().call([this] { resources.workers.front().add(watch); });
  resources.control.call([this] { resources.control.add(lease_monitor_); });
}

TransferCore::~TransferCore() {
  for (const auto& [engine, peer] : peers_) {
    if (!peer->connection) continue;
    peer->connection->notifications().flush();
    peer->connection->fail(TransferStatus::peer_lost);
  }
  server.close();
  resources.stop();
}

std::unique_ptr<RegistrationState> TransferCore::add(Region region) {
  const bool is_allocation = region.shared || region.device;
  std::unique_lock lock(mutex_);
  if (!region.name.empty() && !names_.insert(region.name).second) {
    throw Error(Layer::input, "a registration already has the name '" + region.name + "'",
                "Choose another name, or deregister that one first.");
  }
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

  server.add(added);
  lock.lock();
  regions_[added->id] = {added, regions_so_far_++};
  return std::make_unique<RegistrationState>(shared_from_this(), added);
}

void TransferCore::remove(const Region& region) {
  // Pairs with RequestPlan::count_as_waiting(). Each such request has a deadline.
  region.waiting->is_closed = true;
  while (region.waiting->count != 0) std::this_thread::sleep_for(200us);
  // Before the leases are taken, so that no other is added afterwards.
  if (const std::scoped_lock lock(mutex_); regions_.erase(region.id) == 0) return;
  std::vector<std::shared_ptr<Lease>> leases;
  resources.control.call([&] { leases = lease_monitor_->take_users_of(region); });
  for (const auto& lease : leases) lease->close();
  for (const auto& lease : leases) lease->end();
  server.remove(region);
  const std::scoped_lock lock(mutex_);
  names_.erase(region.name);
  const auto whole = allocated_.find(region.data);
  if (whole != allocated_.end() && whole->second.get() == &region) allocated_.erase(whole);
}

std::shared_ptr<const Region> TransferCore::find_region(std::uint64_t id) {
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find(id);
  return found != regions_.end() ? found->second.region : nullptr;
}

Message TransferCore::describe(std::uint64_t generation, std::optional<Descriptor::EngineKey> key,
                               std::span<const std::byte> packed_regions) const {
  const std::string host = server.address().host();
  return Descriptor{.engine = resources.id,
                    .host = host,
                    .port = server.address().port(),
                    .generation = generation,
                    .name = resources.options.name,
                    .tls_key = resources.tls_key,
                    .key = key,
                    .packed_regions = packed_regions}
      .to_bytes();
}

Message TransferCore::descriptor() {
  std::map<std::uint64_t, const Region*> in_order;
  Message packed;
  std::unique_lock lock(mutex_);
  for (const auto& [id, each] : regions_) in_order[each.number] = each.region.get();
  for (const auto& [number, region] : in_order) Descriptor::pack_region(packed, region->describe());
  lock.unlock();
  return describe(server.generation(), resources.key, packed);
}

Message TransferCore::descriptor_of(const Region& region, std::uint64_t generation) const {
  Message packed;
  Descriptor::pack_region(packed, region.describe());
  return describe(generation, std::nullopt, packed);
}

std::shared_ptr<SessionState> TransferCore::find_session(const Region& local,
                                                         const Descriptor& target,
                                                         const RegionIdentity& remote) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<SessionState> session = sessions_.find({local.id, remote.id});
  lock.unlock();
  if (!session || session->lease->status() != TransferStatus::done ||
      !session->lease->remote.matches(remote))
    return nullptr;
  session->lease->connection->require_unrevoked(target);
  return session;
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

std::shared_ptr<Connection> TransferCore::open_connection(const Descriptor& target) {
  return Connection::open(resources, target,
                          [monitor = lease_monitor_.get()](auto& link, auto revoked) {
                            monitor->on_change(link, revoked);
                          });
}

std::shared_ptr<Lease> TransferCore::open_lease(const std::shared_ptr<Connection>& connection,
                                                std::uint64_t local, const RegionIdentity& remote,
                                                std::uint64_t generation,
                                                std::string_view transport) {
  std::shared_ptr<const Region> region = find_region(local);
  if (!region) throw stale_descriptor();
  const auto lease = std::make_shared<Lease>(resources, std::move(region), remote, connection);
  try {
    // In use while it opens, so that a revocation waits for the route.
    const auto use = lease->use();
    connection->check();
    resources.control.call([&] {
      if (!find_region(local)) throw stale_descriptor();
      lease_monitor_->add(lease);
    });
    const Message granted = connection->hold(lease->id, remote, generation);
    MessageReader fields(granted);
    lease->remote_alignment = fields.get<std::uint64_t>();
    lease->is_remote_read_only = fields.get<std::uint8_t>() != 0;
    choose_route(*lease, transport);
  } catch (...) {
    lease->end();
    throw;
  }
  return lease;
}

std::shared_ptr<SessionState> TransferCore::session(const RegistrationState& local,
                                                    std::span<const std::byte> descriptor,
                                                    std::string_view transport) {
  if (local.core.get() != this || local.has_ended()) {
    throw Error(Layer::lifecycle, "the local registration has ended, or is another engine's",
                "Register the memory with this engine.");
  }
  const Descriptor target = Descriptor::parse(descriptor);
  if (target.is_of_engine()) {
    throw Error(Layer::input, "this is the descriptor of a whole engine, not of one registration",
                "Pass it to connect(), or pass the peer's Registration::descriptor().");
  }
  const RegionDescription remote = target.only_region();
  if (auto known = find_session(*local.region, target, remote.identity)) return known;
  if (has_gaps(local.region->tensor, local.region->size) ||
      has_gaps(remote.tensor, remote.identity.size)) {
    throw Error(Layer::input, "a registration is a view with gaps, and a session names plain bytes",
                "Use connect() and selections, or register the whole tensor.");
  }

  const std::shared_ptr<Peer> peer = peer_for(target.engine);
  const std::scoped_lock opening(peer->opening);
  if (auto known = find_session(*local.region, target, remote.identity)) return known;
  const std::shared_ptr<void> use = peer->connection ? peer->connection->use() : nullptr;
  if (!use) {
    auto connection = open_connection(target);
    const std::scoped_lock listing(mutex_);
    peer->connection = std::move(connection);
  }
  auto session = share_unless_inherited(std::make_unique<SessionState>());
  session->core = shared_from_this();
  try {
    session->lease =
        open_lease(peer->connection, local.region->id, remote.identity, target.generation,
                   transport.empty() ? resources.options.transport : transport);
  } catch (const Error&) {
    // The target would soon drop a connection that has shown no key.
    if (!peer->connection->is_admitted()) peer->connection->fail(TransferStatus::peer_lost);
    throw;
  }
  const std::scoped_lock listing(mutex_);
  sessions_.put({local.region->id, remote.identity.id}, session);
  return session;
}

void TransferCore::choose_route(Lease& lease, std::string_view transport) {
  const bool automatic = transport == "auto";
  std::string passed_over;
  for (const NamedTransport& named : transports) {
    if (automatic ? !named.is_allowed : named.name != transport) continue;
    try {
      lease.open_route(named, automatic);
      lease.reason += passed_over;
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

RegistrationState::~RegistrationState() {
  // The server keeps memory that the engine allocated. The caller is about to free any other.
  if (end() || region->shared || region->device) return;
  for (TimePoint warn_at = deadline_after(1s); !end(); std::this_thread::sleep_for(1ms)) {
    if (Clock::now() < warn_at) continue;
    core->resources.warn(
        "waiting for a frozen peer that can still reach a registration's memory; wake it or end "
        "it");
    warn_at = kNever;
  }
}

bool RegistrationState::end() {
  std::call_once(removing_, [this] {
    core->remove(*region);
    has_ended_ = true;
  });
  return !core->server.may_be_in_use(*region);
}

std::span<const std::byte> RegistrationState::descriptor() {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t generation = core->server.generation();
  if (descriptors_.empty() || generation != generation_) {
    descriptors_.push_back(core->descriptor_of(*region, generation));
    generation_ = generation;
  }
  return descriptors_.back();
}

}  // namespace gpuwire::detail
