#include "transfer/server.h"

#include "net/net_device.h"
#include "transfer/connection.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kNotifications = 4096;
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
        prove_by_(deadline_after(timeout)) {}

  /// Whether it has yet to show a key.
  bool is_stranger() const { return prove_by_ != kNever; }
  TimePoint prove_by() const { return prove_by_; }

  void adopt(FileDescriptor channel, std::uint64_t lease) {
    const auto found = leases_.find(lease);
    if (found == leases_.end()) return;
    server_.resources_.blocking_loop.defer(
        [transport = server_.find_transport("tcp"), region = found->second->region, initiator = id,
         socket = std::make_shared<FileDescriptor>(std::move(channel))] {
          transport->adopt(std::move(*socket), *region, initiator);
        });
  }

  const std::uint64_t id = random_word();

 private:
  TimePoint service() override {
    if (Clock::now() < prove_by_) return std::min(Link::service(), prove_by_);
    close({});
    return kNever;
  }

  void on_message(std::uint8_t type, Reader& fields) override {
    const auto lease = fields.get<std::uint64_t>();
    if (Control{type} == Control::hold) return hold(lease, fields.get<RegionIdentity>());
    const auto found = leases_.find(lease);
    if (Control{type} == Control::release) {
      if (found == leases_.end()) return;
      for_each_transport(
          [initiator = id, lease](Transport& each) { each.release(initiator, lease); });
      release_entry(*found->second);
      leases_.erase(found);
    } else if (found == leases_.end()) {
      Reader::refuse();
    } else if (Control{type} == Control::ask) {
      const std::string name(fields.text());
      const auto details = fields.ended() ? std::span<const std::byte>() : fields.bytes();
      grant({found->second->region, id, lease, {details.begin(), details.end()}}, name);
    } else if (Control{type} == Control::notify) {
      Notification note{.registration = found->second->region->id};
      note.size = fields.text().copy(note.letters.data(), note.letters.size());
      send(Control::acknowledged,
           server_.deliver(note) ? TransferStatus::done : TransferStatus::unheard);
    }
  }

  void hold(std::uint64_t lease, const RegionIdentity& claimed) {
    const auto found = server_.entries_.find(claimed.id);
    if (found == server_.entries_.end() || !found->second->region->matches(claimed))
      return send(Control::refused, stale_descriptor());
    if (is_stranger() && server_.peers_ == kMostPeers)
      return send(Control::refused, too_many(kMostPeers, "peers"));
    if (leases_.size() == kMostLeases)
      return send(Control::refused, too_many(kMostLeases, "sessions with this one"));
    if (!leases_.emplace(lease, found->second).second) Reader::refuse();
    if (is_stranger()) ++server_.peers_;
    if (found->second->leases[this]++ == 0) ++found->second->holders;
    prove_by_ = kNever;
    send(Control::granted, pack(reinterpret_cast<std::uint64_t>(found->second->region->data) % 8));
  }

  void grant(const SetupMessage& setup_message, const std::string& name) {
    Transport* const transport = server_.find_transport(name);
    server_.resources_.blocking_loop.defer([self = shared_from_this(), transport, setup_message] {
      try {
        if (transport == nullptr) decline("this release does not have it");
        const Message granted =
            setup_message.details.empty()
                ? transport->grant(setup_message.region, setup_message.initiator)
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
    if (!is_stranger()) {
      --server_.peers_;
      for_each_transport([initiator = id](Transport& each) { each.forget(initiator); });
    }
    for (const auto& [lease, entry] : std::exchange(leases_, {})) {
      if (reason.silent) entry->abandoned = true;
      release_entry(*entry);
    }
    server_.initiators_.erase(id);
  }

  Server& server_;
  TimePoint prove_by_;
  std::map<std::uint64_t, std::shared_ptr<Entry>> leases_;
};

Server::Server(Resources& resources, std::vector<NamedTransport>& transports)
    : resources_(resources),
      transports_(transports),
      notifications_(kNotifications),
      free_(kNotifications),
      ready_(kNotifications) {
  for (std::uint32_t i = 0; i < kNotifications; ++i) free_.push(i);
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
         {static_cast<std::uint64_t>(own.count()), resources_.id, initiator->id});
  resources_.control.add(initiator, initiator->socket());
  initiators_[initiator->id] = initiator;
}

Transport* Server::find_transport(std::string_view name) const {
  for (const NamedTransport& named : transports_) {
    if (named.name == name) return named.transport.get();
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
  return !entry->abandoned;
}

bool Server::deliver(const Notification& notification) {
  const auto index = free_.try_pop();
  if (!index) return false;
  notifications_[*index] = notification;
  ready_.push(*index);
  return true;
}

std::optional<Notification> Server::next_notification(TimePoint deadline) {
  const auto index = ready_.pop(deadline);
  if (!index) return std::nullopt;
  const Notification notification = notifications_[*index];
  free_.push(*index);
  return notification;
}

void Server::close() {
  resources_.control.call([this] {
    listener_->close();
    for (const auto& [id, initiator] : std::map(initiators_)) initiator->close({});
  });
}

}  // namespace gpuwire::detail
