#include "transfer/server.h"

#include "gpuwire/remote_engine.h"
#include "net/net_device.h"
#include "transfer/connection.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostStrangers = 128;
constexpr std::size_t kMostPeers = 4096;
constexpr std::size_t kMostLeases = std::size_t{1} << 20;

Error too_many(std::size_t most, const std::string& what) {
  return {Layer::connection,
          "the peer's engine has its limit of " + std::to_string(most) + " " + what,
          "End some, or spread them over several engines."};
}

}  // namespace

struct Server::Entry {
  std::shared_ptr<const Region> region;
  std::map<InitiatorLink*, std::size_t>
      leases;  ///< How many each holder has. For the control thread.
  std::atomic<std::size_t> holders{0};
  std::atomic<bool> abandoned{false};  ///< By a holder that fell silent.
  /// The sockets of former holders that may still be copying. For the control thread.
  std::vector<std::weak_ptr<const FileDescriptor>> unconfirmed;
};

/// The link from one initiator.
class Server::InitiatorLink final : public Link,
                                    public std::enable_shared_from_this<InitiatorLink> {
 public:
  // The initiator stops using its leases after `timeout` of silence. Waiting a quarter longer
  // means that it has, by the time this side gives up.
  InitiatorLink(Server& server, FileDescriptor socket, Duration timeout)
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

  void adopt(FileDescriptor channel, std::uint64_t lease) {
    const auto found = leases_.find(lease);
    if (found == leases_.end()) return;
    const NamedTransport* const asked = found->second.asked;
    server_.resources_.blocking_loop.defer(
        [&transport = *(asked != nullptr ? asked : server_.find_transport("tcp"))->transport,
         setup_message = SetupMessage{found->second.entry->region, initiator_, lease, {}},
         socket = std::make_shared<FileDescriptor>(std::move(channel))] {
          transport.adopt(std::move(*socket), setup_message);
        });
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

  void on_message(std::uint8_t type, Reader& fields) override {
    if (Control{type} == Control::greet) return greet(fields);
    if (Control{type} == Control::message) {
      if (!initiator_->is_remote_engine) Reader::refuse();
      return deliver(0, fields.text());
    }
    const auto lease = fields.get<std::uint64_t>();
    if (Control{type} == Control::hold) return hold(lease, fields);
    const auto found = leases_.find(lease);
    if (Control{type} == Control::release) {
      if (found == leases_.end()) return;
      for_each_transport(
          [initiator = id(), lease](Transport& each) { each.release(initiator, lease); });
      release_entry(*found->second.entry);
      leases_.erase(found);
    } else if (found == leases_.end()) {
      Reader::refuse();
    } else if (Control{type} == Control::ask) {
      const NamedTransport* const named = server_.find_transport(fields.text());
      const auto details = fields.ended() ? std::span<const std::byte>() : fields.bytes();
      found->second.asked = named;
      grant({found->second.entry->region, initiator_, lease, {details.begin(), details.end()}},
            named != nullptr ? named->transport.get() : nullptr);
    } else if (Control{type} == Control::notify) {
      deliver(found->second.entry->region->id, fields.text());
    }
  }

  void deliver(std::uint64_t registration, std::string_view text) {
    if (text.size() > RemoteEngine::kLongestNotification) Reader::refuse();
    const bool is_queued = server_.notifications.push(name_, registration, text);
    send(Control::acknowledged, is_queued ? TransferStatus::done : TransferStatus::unheard);
  }

  /// For a peer that has shown a key. `fields` ends with its name, if it has one.
  bool admit(Reader& fields) {
    if (!is_stranger()) return true;
    if (server_.peers_ == kMostPeers) {
      send(Control::refused, too_many(kMostPeers, "peers"));
      return false;
    }
    if (!fields.ended()) name_ = fields.text().substr(0, kLongestName);
    ++server_.peers_;
    prove_by_ = kNever;
    return true;
  }

  void greet(Reader& fields) {
    const auto& key = server_.resources_.key;
    if (!is_same_key(fields.get<std::array<std::uint64_t, 2>>(), key))
      return send(Control::refused, stale_descriptor());
    if (!admit(fields)) return;
    initiator_->is_remote_engine = true;
    send(Control::granted, Message());
  }

  void hold(std::uint64_t lease, Reader& fields) {
    const auto claimed = fields.get<RegionIdentity>();
    const auto found = server_.entries_.find(claimed.id);
    if (found == server_.entries_.end() || !found->second->region->matches(claimed))
      return send(Control::refused, stale_descriptor());
    if (leases_.size() == kMostLeases)
      return send(Control::refused, too_many(kMostLeases, "sessions with this one"));
    if (!admit(fields)) return;
    if (!leases_.emplace(lease, Held{found->second}).second) Reader::refuse();
    if (found->second->leases[this]++ == 0) ++found->second->holders;
    const Region& region = *found->second->region;
    send(Control::granted, pack(reinterpret_cast<std::uint64_t>(region.data) % 8,
                                static_cast<std::uint8_t>(region.is_read_only)));
  }

  void grant(const SetupMessage& setup_message, Transport* transport) {
    server_.resources_.blocking_loop.defer([self = shared_from_this(), transport, setup_message] {
      try {
        if (transport == nullptr) decline("this release does not have it");
        const Message granted = setup_message.details.empty() ? transport->grant(setup_message)
                                                              : transport->serve(setup_message);
        self->loop_.defer([self, granted] { self->send(Control::granted, granted); });
      } catch (const std::exception& exception) {
        const Error error = as_error(exception);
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

  void on_closed(const CloseReason& reason) override {
    initiator_->note_closed();
    const auto socket = socket_.lock();
    if (!is_stranger()) {
      --server_.peers_;
      for_each_transport([initiator = id()](Transport& each) { each.forget(initiator); });
      // The peer learns of the end only now. UCX 1.13 aborts if it hangs up while being served.
      server_.resources_.blocking_loop.defer([socket] { shutdown(socket->get(), SHUT_WR); });
    }
    if (std::ranges::any_of(leases_, [](const auto& each) { return each.second.is_direct(); }))
      server_.unconfirmed_.push_back({name_, socket});
    server_.forget_confirmed();
    for (const auto& [lease, held] : std::exchange(leases_, {})) {
      if (reason.silent) held.entry->abandoned = true;
      std::erase_if(held.entry->unconfirmed, [](const auto& each) { return each.expired(); });
      if (held.is_direct()) held.entry->unconfirmed.push_back(socket_);
      release_entry(*held.entry);
    }
    server_.initiators_.erase(id());
  }

  Server& server_;
  TimePoint prove_by_;
  const std::shared_ptr<Initiator> initiator_;
  const std::weak_ptr<const FileDescriptor> socket_ = shared_socket();
  std::string name_;
  std::map<std::uint64_t, Held> leases_;
};

Server::Server(Resources& resources, std::vector<NamedTransport>& transports)
    : resources_(resources), transports_(transports) {
  const SocketAddress address = resolve_peer(resources.options.address, resources.options.port);
  if (address.host() == SocketAddress::wildcard(address.family()).host()) {
    throw Error(Layer::config, "peers cannot reach a transfer engine at " + address.host(),
                "Give one of this machine's addresses: " + list_addresses() + ".");
  }
  listener_ = Listener::open(resources.control, address,
                             [this](PeerSocket caller) { on_handshake(std::move(caller)); });
}

void Server::on_handshake(PeerSocket caller) {
  const Handshake& handshake = caller.handshake;
  if (handshake.protocol != Handshake::kProtocol) return;
  if (handshake.purpose == Purpose::channel) {
    const auto initiator = initiators_.find(handshake.words[0]);
    if (initiator != initiators_.end())
      initiator->second->adopt(std::move(caller.socket), handshake.words[1]);
    return;
  }
  if (handshake.purpose != Purpose::control) return answer(caller.socket.get(), Purpose::control);

  if (initiators_.size() - peers_ >= kMostStrangers) {
    const auto due = [](const auto& entry) { return entry.second->prove_by(); };
    std::ranges::min_element(initiators_, {}, due)->second->close({});
  }

  const Duration own = resources_.options.peer_timeout;
  const auto initiator = std::make_shared<InitiatorLink>(*this, std::move(caller.socket),
                                                         Link::agree(own, handshake.words[0]));
  answer(initiator->socket(), Purpose::control,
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
  const auto entry = std::make_shared<Entry>();
  entry->region = region;
  resources_.control.call([&] { entries_[region->id] = entry; });
}

bool Server::remove(const Region& region) {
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
  resources_.blocking_loop.call([&] {
    for (const NamedTransport& named : transports_) named.transport->revoke(region);
  });
  resources_.control.call([&] {
    forget_confirmed();
    for (const auto& socket : entry->unconfirmed) {
      if (!socket.expired()) entry->abandoned = true;
    }
  });
  return !entry->abandoned;
}

void Server::forget_confirmed() {
  std::erase_if(unconfirmed_, [](const Unconfirmed& peer) {
    return await(peer.socket->get(), POLLRDHUP, kAtOnce) != 0;
  });
}

bool Server::fence(std::string_view name, TimePoint deadline) {
  std::vector<Unconfirmed> awaited;
  resources_.control.call([&] {
    for (const auto& [id, initiator] : std::map(initiators_)) {
      if (!initiator->is_stranger() && initiator->name() == name) initiator->close({});
    }
    std::ranges::copy_if(unconfirmed_, std::back_inserter(awaited),
                         [&](const Unconfirmed& peer) { return peer.name == name; });
  });
  resources_.blocking_loop.call([] {});  // The transports forget the peer there.
  const bool has_stopped = std::ranges::all_of(awaited, [&](const Unconfirmed& peer) {
    while (await(peer.socket->get(), POLLRDHUP, deadline) == 0) {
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
