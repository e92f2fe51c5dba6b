#include "transfer/server.h"

#include "gpuwire/remote_engine.h"
#include "net/net_device.h"
#include "transfer/channels/channel.h"
#include "transfer/channels/staging.h"
#include "transfer/connection.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostStrangers = 128;
constexpr std::size_t kMostPeers = 4096;
constexpr std::size_t kMostLeases = std::size_t{1} << 20;
// Of one peer.
constexpr std::size_t kMostChannels = 4096;
constexpr std::size_t kMostRelayBuffers = 256;
constexpr std::uint64_t kLongestRelayBuffer = std::uint64_t{64} << 20;

Error too_many(std::size_t most, const std::string& what) {
  return {Layer::connection,
          "the peer's engine has its limit of " + std::to_string(most) + " " + what,
          "End some, or spread them over several engines."};
}

/// Keeps the memory until the process ends.
void abandon(std::shared_ptr<const Buffer> memory) {
  static std::mutex mutex;
  static auto* const abandoned = new std::vector<std::shared_ptr<const Buffer>>;
  const std::scoped_lock lock(mutex);
  abandoned->push_back(std::move(memory));
}

}  // namespace

struct Server::Entry {
  explicit Entry(std::shared_ptr<const Region> memory) : region(std::move(memory)) {}

  std::shared_ptr<const Region> region;
  /// How many leases each holder has. For the control thread.
  std::map<InitiatorLink*, std::size_t> leases;
  std::atomic<std::size_t> holders{0};
};

/// The link from one initiator.
class Server::InitiatorLink final : public Link,
                                    public std::enable_shared_from_this<InitiatorLink> {
 public:
  // The initiator stops using its leases after `timeout` of silence. Waiting a quarter longer
  // means that it has, by the time this side gives up.
  InitiatorLink(Server& server, std::shared_ptr<Socket> socket, Duration timeout)
      : Link(server.resources_.control, std::move(socket),
             {timeout + timeout / 4, kLongestControlMessage}),
        server_(server),
        prove_by_(deadline_after(timeout)),
        initiator_(std::make_shared<Initiator>(this->socket(), timeout)) {}

  /// Whether it has yet to show a key.
  bool is_stranger() const { return prove_by_ != kNever; }
  TimePoint prove_by() const { return prove_by_; }

  std::uint64_t id() const { return initiator_->id; }
  const std::string& name() const { return name_; }

  void resume() {
    if (std::exchange(is_paused_, false)) send(Control::resume);
  }

  void adopt(std::shared_ptr<Socket> channel) {
    if (!is_stranger() && ++channels_ <= kMostChannels)
      server_.channels_.adopt(std::move(channel), initiator_);
  }

 private:
  struct Held {
    bool is_direct() const { return asked != nullptr && asked->is_direct; }

    std::shared_ptr<Entry> entry;
    const NamedTransport* asked = nullptr;  ///< The last.
  };

  TimePoint service() override {
    const TimePoint now = Clock::now();
    // If this process was frozen, the initiator has reported its requests as failed.
    const bool has_given_up = initiator_->has_given_up(now);
    if (has_given_up || now >= prove_by_) {
      close({"", has_given_up});
      return kNever;
    }
    const TimePoint next = Link::service();
    if (socket() >= 0) initiator_->note_heartbeat(last_heartbeat());
    return std::min(next, prove_by_);
  }

  void on_message(std::uint8_t type, MessageReader& fields) override {
    if (Control{type} == Control::greet) return greet(fields);
    if (Control{type} == Control::notify) return deliver(fields);
    const auto lease = fields.get<std::uint64_t>();
    if (Control{type} == Control::hold) return hold(lease, fields);
    if (Control{type} == Control::hold_relay_buffer) return hold_relay_buffer(lease, fields);
    const auto found = leases_.find(lease);
    if (Control{type} == Control::release) {
      if (found == leases_.end()) return;
      for_each_transport(
          [initiator = id(), lease](Transport& each) { each.release(initiator, lease); });
      release_entry(*found->second.entry);
      leases_.erase(found);
    } else if (found == leases_.end() || Control{type} != Control::ask) {
      MessageReader::refuse();
    } else {
      ask(lease, found->second, fields);
    }
  }

  void deliver(MessageReader& fields) {
    const auto registration = fields.get<std::uint64_t>();
    const std::string_view text = fields.text();
    if (is_stranger() || text.size() > RemoteEngine::kLongestNotification) MessageReader::refuse();
    const auto outcome = server_.notifications.push({name_, registration, text});
    if (outcome == NotificationQueue::Outcome::refused) {
      server_.resources_.warn(
          "disconnected '" + name_ +
          "', since 256 MiB of notifications are waiting for next_notification()");
      return close({});
    }
    initiator_->account->add(&PeerCounters::notifications_received);
    server_.resources_.signal_event();
    is_paused_ = outcome == NotificationQueue::Outcome::queued_and_full;
    send(Control::acknowledged, static_cast<std::uint8_t>(is_paused_));
  }

  /// Reads the introduction of a peer that has shown a key. Returns the oldest generation that the
  /// peer may use, or nothing if the peer has been refused.
  std::optional<std::uint64_t> admit(MessageReader& fields) {
    const std::string name(fields.text().substr(0, kLongestName));
    const auto fenced = server_.oldest_generations_.find(name);
    const std::uint64_t oldest = fenced != server_.oldest_generations_.end() ? fenced->second : 0;
    const bool is_revoked = fields.get<std::uint64_t>() < oldest;
    if (is_revoked || (is_stranger() && server_.peers_ == kMostPeers)) {
      send(Control::refused, is_revoked ? revoked_descriptor() : too_many(kMostPeers, "peers"));
      return std::nullopt;
    }
    if (is_stranger()) {
      name_ = name;
      initiator_->account = server_.resources_.accounts.open(name);
      ++server_.peers_;
      prove_by_ = kNever;
    }
    return oldest;
  }

  void greet(MessageReader& fields) {
    const auto& key = server_.resources_.key;
    if (!is_same_key(fields.get<std::array<std::uint64_t, 2>>(), key))
      return send(Control::refused, stale_descriptor());
    const std::optional<std::uint64_t> oldest = admit(fields);
    if (oldest) send(Control::granted, pack(*oldest));
  }

  void hold(std::uint64_t lease, MessageReader& fields) {
    const auto identity = fields.get<RegionIdentity>();
    const auto found = server_.entries_.find(identity.id);
    if (found == server_.entries_.end() || !found->second->region->matches(identity))
      return send(Control::refused, stale_descriptor());
    if (leases_.size() == kMostLeases)
      return send(Control::refused, too_many(kMostLeases, "sessions with this one"));
    const std::optional<std::uint64_t> oldest = admit(fields);
    if (!oldest) return;
    add_lease(lease, found->second);
    const Region& region = *found->second->region;
    send(Control::granted, pack(*oldest, reinterpret_cast<std::uint64_t>(region.data) % 8,
                                static_cast<std::uint8_t>(region.is_read_only)));
  }

  void add_lease(std::uint64_t lease, const std::shared_ptr<Entry>& entry) {
    if (!leases_.emplace(lease, Held{entry}).second) MessageReader::refuse();
    if (entry->leases[this]++ == 0) ++entry->holders;
  }

  void hold_relay_buffer(std::uint64_t lease, MessageReader& fields) {
    const auto like = leases_.find(fields.get<std::uint64_t>());
    const auto bytes = fields.get<std::uint64_t>();
    if (like == leases_.end() || bytes > kLongestRelayBuffer) MessageReader::refuse();
    const RegionIdentity packed = *like->second.entry->region;
    const MemoryKind kind = relay_buffer_kind(packed, fields.get<std::uint8_t>() != 0);
    if (++relay_buffers_asked_ > kMostRelayBuffers)
      return send(Control::refused, too_many(kMostRelayBuffers, "packing buffers for this one"));
    answer_later([=, this] {
      if (const auto gpu = packed.owning_gpu())
        server_.resources_.staging->reserve(StagingPool::Use::serving, *gpu,
                                            count_channels(server_.resources_));
      const auto buffer = std::make_shared<Region>(Region::allocate(bytes, kind, packed.gpu));
      buffer->is_relay_buffer = true;
      relay_buffers_.push_back(buffer);
      server_.channels_.add(*buffer);
      loop_.defer([self = shared_from_this(), lease, buffer] {
        if (self->socket() >= 0 && !self->leases_.contains(lease))
          self->add_lease(lease, std::make_shared<Entry>(buffer));
      });
      return pack(static_cast<const RegionIdentity&>(*buffer));
    });
  }

  void ask(std::uint64_t lease, Held& held, MessageReader& fields) {
    const NamedTransport* const named = server_.find_transport(fields.text());
    const auto details = fields.bytes();
    if (named == nullptr) MessageReader::refuse();
    if (!named->is_allowed) {
      return send(Control::refused,
                  Error(Layer::config, "the peer's options do not allow " + named->name,
                        "Give the peer's engine the transport " + named->name + " too."));
    }
    held.asked = named;
    const SetupMessage message{
        held.entry->region, initiator_, lease, {details.begin(), details.end()}};
    answer_later([&transport = *named->transport, message] {
      return message.details.empty() ? transport.grant(message) : transport.serve(message);
    });
  }

  /// Grants what `work` returns on the blocking loop, or refuses with what it throws.
  void answer_later(std::function<Message()> work) {
    server_.resources_.blocking_loop.defer([self = shared_from_this(), work = std::move(work)] {
      try {
        const Message granted = work();
        self->loop_.defer([self, granted] { self->send(Control::granted, granted); });
      } catch (const std::exception& exception) {
        const Error error = as_error(exception);
        if (error.layer() == Layer::system)
          self->server_.resources_.warn("refused '" + self->name_ + "': " + error.what());
        self->loop_.defer([self, error] {
          self->send(
              Control::refused,
              Error(error.layer(), std::string("on the peer, ") + error.what(), error.advice()));
        });
      }
    });
  }

  /// Call it before release_entry(), so that it runs before the region is revoked.
  void for_each_transport(std::function<void(Transport&)> tell) {
    server_.resources_.blocking_loop.defer(
        [&transports = server_.transports_, tell = std::move(tell)] {
          for (const NamedTransport& named : transports) tell(*named.transport);
        });
  }

  void release_entry(Entry& entry) {
    if (--entry.leases[this] != 0) return;
    entry.leases.erase(this);
    --entry.holders;
    server_.released_.notify();
  }

  void on_closed(const CloseReason& /*reason*/) override {
    initiator_->note_closed();
    const auto socket = socket_.lock();
    if (!is_stranger()) {
      --server_.peers_;
      for_each_transport([initiator = id()](Transport& each) { each.forget(initiator); });
      // The peer learns of the end only now. UCX 1.13 aborts if it hangs up while being served.
      server_.resources_.blocking_loop.defer([self = shared_from_this(), socket] {
        self->server_.channels_.forget(*self->initiator_);
        for (const auto& buffer : std::exchange(self->relay_buffers_, {}))
          self->server_.revoke(*buffer);
        shutdown(socket->get(), SHUT_WR);
      });
    }
    Unconfirmed peer{name_, socket, {}};
    for (const auto& [lease, held] : std::exchange(leases_, {})) {
      if (held.is_direct()) peer.regions.push_back(held.entry->region);
      release_entry(*held.entry);
    }
    if (!peer.regions.empty()) server_.unconfirmed_.push_back(std::move(peer));
    server_.forget_confirmed();
    server_.initiators_.erase(id());
  }

  Server& server_;
  TimePoint prove_by_;
  const std::shared_ptr<Initiator> initiator_;
  const std::weak_ptr<const Socket> socket_ = shared_socket();
  std::string name_;
  bool is_paused_ = false;  ///< It has been told that there is no room for its notifications.
  std::map<std::uint64_t, Held> leases_;
  std::size_t channels_ = 0;
  std::size_t relay_buffers_asked_ = 0;
  std::vector<std::shared_ptr<const Region>> relay_buffers_;  ///< For the blocking loop.
};

Server::Server(Resources& resources, std::vector<NamedTransport>& transports)
    : notifications([this] { resources_.control.defer([this] { resume_senders(); }); }),
      resources_(resources),
      transports_(transports) {
  const SocketAddress address = resolve_peer(resources.options.address, resources.options.port);
  if (address.host() == SocketAddress::wildcard(address.family()).host()) {
    throw Error(Layer::config, "peers cannot reach a transfer engine at " + address.host(),
                "Give one of this machine's addresses: " + list_addresses() + ".");
  }
  listener_ = Listener::open(
      resources.control, address,
      {resources.options.encryption, mix_key(resources.tls_key, resources.options.secret),
       [this](Refused why) { warn_of_refusal(why); }},
      [this](const PeerSocket& caller) { on_handshake(caller); });
}

Server::~Server() {
  // A frozen peer has this GPU memory mapped, so it must never be given to another allocation.
  // Shared host memory needs no such care: the peer's own mapping keeps those pages.
  for (const Unconfirmed& peer : unconfirmed_) {
    for (const auto& region : peer.regions) {
      if (region->device && !peer.has_stopped()) abandon(region->device);
    }
  }
}

void Server::resume_senders() {
  for (const auto& [id, initiator] : initiators_) initiator->resume();
}

void Server::warn_of_refusal(Refused why) {
  TimePoint& last = last_warnings_.try_emplace(why, kAtOnce).first->second;
  if (Clock::now() < last + 10s) return;
  last = Clock::now();
  resources_.warn("refused a peer, since " + describe(why));
}

void Server::on_handshake(const PeerSocket& caller) {
  const Handshake& handshake = caller.handshake;
  if (handshake.protocol != Handshake::kProtocol) return;
  if (handshake.purpose == Purpose::channel) {
    const auto initiator = initiators_.find(handshake.words[0]);
    if (initiator != initiators_.end()) initiator->second->adopt(caller.socket);
    return;
  }
  if (handshake.purpose != Purpose::control) return answer(*caller.socket, Purpose::control);

  if (initiators_.size() - peers_ >= kMostStrangers) {
    const auto due = [](const auto& entry) { return entry.second->prove_by(); };
    std::ranges::min_element(initiators_, {}, due)->second->close({});
  }

  const Duration own = resources_.options.peer_timeout;
  const auto initiator =
      std::make_shared<InitiatorLink>(*this, caller.socket, Link::agree(own, handshake.words[0]));
  answer(*caller.socket, Purpose::control,
         {static_cast<std::uint64_t>(own.count()), resources_.id, initiator->id()});
  resources_.control.add(initiator, initiator->socket());
  initiators_[initiator->id()] = initiator;
}

const NamedTransport* Server::find_transport(std::string_view name) const {
  for (const NamedTransport& named : transports_) {
    if (named.name == name) return &named;
  }
  return nullptr;
}

void Server::add(const std::shared_ptr<const Region>& region) {
  const auto entry = std::make_shared<Entry>(region);
  channels_.add(*region);
  resources_.control.call([&] { entries_[region->id] = entry; });
}

void Server::remove(const Region& region) {
  std::shared_ptr<Entry> entry;
  const auto each_holder = [&](const auto& action) {
    for (const auto& [initiator, count] : std::map(entry->leases)) action(*initiator);
  };
  resources_.control.call([&] {
    entry = entries_.extract(region.id).mapped();
    each_holder([&](InitiatorLink& initiator) { initiator.send(Control::revoke, region.id); });
  });
  const TransferOptions& options = resources_.options;
  released_.wait_until(deadline_after(options.request_timeout + 2 * options.peer_timeout),
                       [&] { return entry->holders == 0; });
  resources_.control.call(
      [&] { each_holder([](InitiatorLink& initiator) { initiator.close({"", true}); }); });
  resources_.blocking_loop.call([&] { revoke(region); });
}

void Server::revoke(const Region& region) {
  channels_.remove(region);
  for (const NamedTransport& named : transports_) named.transport->revoke(region);
}

bool Server::may_be_in_use(const Region& region) {
  bool is_reached = false;
  resources_.control.call([&] {
    forget_confirmed();
    for (const Unconfirmed& peer : unconfirmed_)
      is_reached |=
          std::ranges::any_of(peer.regions, [&](auto& each) { return &*each == &region; });
  });
  return is_reached;
}

void Server::forget_confirmed() {
  std::erase_if(unconfirmed_, [this](Unconfirmed& peer) {
    if (!peer.has_stopped()) return false;
    // Freeing GPU memory may block.
    resources_.blocking_loop.defer([regions = std::move(peer.regions)] {});
    return true;
  });
}

bool Server::fence(std::string_view name, TimePoint deadline) {
  std::vector<std::shared_ptr<const Socket>> awaited;
  resources_.control.call([&] {
    oldest_generations_[std::string(name)] = ++generation_;
    for (const auto& [id, initiator] : std::map(initiators_)) {
      if (!initiator->is_stranger() && initiator->name() == name) initiator->close({});
    }
    for (const Unconfirmed& peer : unconfirmed_) {
      if (peer.name == name) awaited.push_back(peer.socket);
    }
  });
  resources_.blocking_loop.call([] {});  // The transports forget the peer there.
  const bool has_stopped = std::ranges::all_of(awaited, [&](const auto& socket) {
    while (await(socket->get(), POLLRDHUP, deadline) == 0) {
      if (Clock::now() >= deadline) return false;
    }
    return true;
  });
  resources_.control.call([this] { forget_confirmed(); });
  return has_stopped;
}

void Server::close() {
  resources_.control.call([this] {
    listener_->close();
    for (const auto& [id, initiator] : std::map(initiators_)) initiator->close({});
  });
}

}  // namespace gpuwire::detail
