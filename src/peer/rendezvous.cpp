#include <fmt/core.h>

#include <condition_variable>
#include <mutex>

#include "base/text.h"
#include "gpuwire/peer.h"
#include "peer/link.h"
#include "peer/listener.h"
#include "peer/secret.h"

namespace gpuwire {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

enum class Type : std::uint8_t { data = 1, barrier, failure };
constexpr std::size_t kMostUnread = std::size_t{256} << 20;

std::size_t weight_of(const Message& message) {
  return sizeof(Message) + message.size();
}

constexpr const char* kSecretAdvice =
    "Between hosts or users, give both sides the same secret, by GPUWIRE_SECRET or the option.";

using Settings = std::map<std::string, std::string>;

/// What has come from the peer.
struct Inbox {
  template <class Change>
  void update(Change change) {
    const std::scoped_lock lock(mutex);
    change();
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::optional<PeerSocket> caller;
  std::optional<Refused> refusal;  ///< Of the last caller that was turned away.
  std::deque<Message> messages;
  std::size_t unread = 0;  ///< Their weight.
  std::uint64_t barriers = 0;
  std::optional<Error> failure;
  bool closed = false;
};

class PeerLink : public Link {
 public:
  PeerLink(EventLoop& loop, std::shared_ptr<Socket> socket, Duration timeout, Inbox& inbox)
      : Link(loop, std::move(socket), {timeout, Rendezvous::kLongestMessage + 64}), inbox_(inbox) {}

 private:
  void on_message(std::uint8_t type, MessageReader& fields) override {
    bool is_flooded = false;
    inbox_.update([&] {
      if (Type{type} == Type::data) {
        const auto bytes = fields.bytes();
        inbox_.unread += weight_of(inbox_.messages.emplace_back(bytes.begin(), bytes.end()));
        is_flooded = inbox_.unread > kMostUnread;
      } else if (Type{type} == Type::barrier) {
        ++inbox_.barriers;
      } else if (Type{type} == Type::failure) {
        inbox_.failure = fields.error("on the peer: ");
      }
    });
    if (is_flooded) close({"has sent more than 256 MiB that this side has not received"});
  }

  void on_closed(const CloseReason& reason) override {
    inbox_.update([&] {
      inbox_.closed = true;
      if (inbox_.failure) return;
      inbox_.failure = Error(Layer::connection, "the peer " + reason.why,
                             "Look at its output, and at the network between you.");
    });
  }

  Inbox& inbox_;
};

Message pack_settings(const Settings& settings) {
  Message message = pack(static_cast<std::uint32_t>(settings.size()));
  for (const auto& [name, value] : settings) {
    append(message, name);
    append(message, value);
  }
  return message;
}

void require_agreement(const Settings& ours, const Message& message) {
  std::map<std::string, std::pair<std::optional<std::string>, std::optional<std::string>>> both;
  for (const auto& [name, value] : ours) both[name].first = value;
  MessageReader fields(message);
  for (auto count = fields.get<std::uint32_t>(); count > 0; --count) {
    auto& values = both[std::string(fields.text())];
    values.second = fields.text();
  }
  std::vector<std::string> differences;
  for (const auto& [name, values] : both) {
    if (values.first == values.second) continue;
    differences.push_back(fmt::format("{} is {} here and {} there", name,
                                      values.first.value_or("not set"),
                                      values.second.value_or("not set")));
  }
  if (differences.empty()) return;
  throw Error(Layer::connection, "the peers disagree: " + join(differences, "; "),
              "Start both with the same settings.");
}

}  // namespace

class Rendezvous::State : public detail::ProcessStamp {
 public:
  explicit State(RendezvousOptions given) : options(std::move(given)), secret(options.secret) {}

  ~State() {
    if (!link) return;
    // Closing with a heartbeat unread would reset the connection, and lose the last message.
    loop.defer([this] { link->finish(); });
    std::unique_lock lock(inbox.mutex);
    inbox.changed.wait_for(lock, 2s, [this] { return inbox.closed; });
  }

  void meet() {
    require_timeout(options.peer_timeout, "peer_timeout");
    const SocketAddress address = resolve_peer(options.address, options.port);
    PeerSocket peer = options.listen ? accept(address) : connect(address);
    local_address = local_address_of(peer.socket->get()).host();
    peer_address = peer_address_of(peer.socket->get()).host();
    link = std::make_shared<PeerLink>(loop, std::move(peer.socket),
                                      Link::agree(options.peer_timeout, peer.handshake.words[0]),
                                      inbox);
    loop.call([this] { loop.add(link, link->socket()); });
  }

  /// Returns with the inbox locked and `ready` true.
  std::unique_lock<std::mutex> wait(Duration timeout, std::string_view awaited,
                                    const std::function<bool()>& ready) {
    const TimePoint deadline = deadline_after(timeout);
    for (;;) {
      std::unique_lock lock(inbox.mutex);
      inbox.changed.wait_until(lock, std::min(deadline, deadline_after(20ms)),
                               [&] { return ready() || inbox.failure; });
      if (ready()) return lock;
      if (inbox.failure) throw Error(*inbox.failure);
      const std::optional<Refused> refusal = inbox.caller ? std::nullopt : inbox.refusal;
      lock.unlock();
      if (Clock::now() >= deadline) {
        throw Error(
            Layer::connection,
            fmt::format("waited {:g} s for {}{}", to_seconds(timeout), awaited,
                        refusal ? ", and refused a caller, since " + describe(*refusal) : ""),
            refusal == Refused::other_key ? kSecretAdvice
            : refusal                     ? "Start both with the same settings."
                      : "Check that the peer is running, and its address and port.");
      }
      check_cancelled();
    }
  }

  const RendezvousOptions options;
  const SharedSecret secret;
  std::string local_address;
  std::string peer_address;
  std::uint64_t barriers = 0;
  Inbox inbox;
  std::shared_ptr<Link> link;
  EventLoop loop{"gw-rendezvous"};

 private:
  void check_cancelled() const {
    if (!options.cancelled || !options.cancelled()) return;
    throw Error(Layer::connection, "interrupted while waiting for the peer", "Start both again.");
  }

  /// Needs the inbox's lock.
  void on_caller(PeerSocket caller) {
    if (inbox.caller) return;
    const Handshake& theirs = caller.handshake;
    if (theirs.protocol != Handshake::kProtocol) {
      inbox.failure = version_error(theirs);
      return;
    }
    const std::uint16_t port = local_address_of(caller.socket->get()).port();
    const bool is_peer = theirs.purpose == Purpose::rendezvous &&
                         secret.is_proven_by(Role::caller, theirs.words, port);
    const auto nonce = is_peer ? std::optional(SharedSecret::nonce_in(theirs.words)) : std::nullopt;
    answer(*caller.socket, Purpose::rendezvous,
           secret.introduce(Role::listener, options.peer_timeout, nonce, port));
    if (!is_peer && SharedSecret::has_proof(theirs.words)) inbox.refusal = Refused::other_key;
    if (is_peer) inbox.caller = std::move(caller);
  }

  PeerSocket accept(const SocketAddress& address) {
    const auto note = [this](Refused why) { inbox.update([&] { inbox.refusal = why; }); };
    const auto listener = Listener::open(
        loop, address, {options.encryption, secret.tls_key(), note},
        [this](PeerSocket caller) { inbox.update([&] { on_caller(std::move(caller)); }); });
    const std::uint16_t port = listener->address().port();
    if (options.on_listening) options.on_listening(port);
    wait(options.connect_timeout, fmt::format("a peer at {} port {}", address.host(), port),
         [&] { return inbox.caller || inbox.refusal == Refused::no_files; });
    loop.call([&] { listener->close(); });
    if (!inbox.caller) {
      throw Error(Layer::system, "cannot accept the peer: " + describe_errno(EMFILE),
                  "Raise the limit on open files (ulimit -n).");
    }
    return std::move(*inbox.caller);
  }

  PeerSocket connect(const SocketAddress& address) const {
    Call call{.to = address,
              .handshake = {.purpose = Purpose::rendezvous},
              .timeout = options.connect_timeout,
              .retry = true,
              .check = [this] { check_cancelled(); },
              .encryption = options.encryption,
              .key = secret.tls_key(),
              .advice_on_key = kSecretAdvice};
    if (!options.local_address.empty())
      call.from = SocketAddress::resolve({"tcp", options.local_address, 0}, address.family());
    // A third try is for a listener that has been restarted between the first two.
    std::optional<Nonce> nonce;
    for (int tries = 0; tries < 3; ++tries) {
      call.handshake.words =
          secret.introduce(Role::caller, options.peer_timeout, nonce, address.port());
      PeerSocket peer = dial(call);
      if (secret.is_proven_by(Role::listener, peer.handshake.words, address.port())) return peer;
      nonce = SharedSecret::nonce_in(peer.handshake.words);
    }
    throw Error(Layer::connection,
                fmt::format("the listener at {} port {} has another secret", address.host(),
                            address.port()),
                kSecretAdvice);
  }
};

Rendezvous::Rendezvous(RendezvousOptions options)
    : state_(std::make_unique<State>(std::move(options))) {
  state_->meet();
  const Settings& settings = state_->options.settings;
  require_agreement(settings, exchange(pack_settings(settings), state_->options.peer_timeout));
}

Rendezvous::Rendezvous(Rendezvous&&) noexcept = default;

Rendezvous& Rendezvous::operator=(Rendezvous&& other) noexcept {
  detail::abandon_if_inherited(state_);
  state_ = std::move(other.state_);
  return *this;
}

Rendezvous::~Rendezvous() {
  detail::abandon_if_inherited(state_);
}

void Rendezvous::send(std::span<const std::byte> message) {
  state_->require_own_process();
  if (message.size() > kLongestMessage) {
    throw Error(Layer::config, fmt::format("a message of {} bytes is too long", message.size()),
                "Send up to 16 MiB at a time, or use the transfer engine.");
  }
  state_->loop.call([&] { state_->link->send(Type::data, message); });
}

std::vector<std::byte> Rendezvous::receive(std::chrono::nanoseconds timeout) {
  state_->require_own_process();
  auto& messages = state_->inbox.messages;
  const auto lock = state_->wait(timeout, "the peer's message", [&] { return !messages.empty(); });
  Message message = std::move(messages.front());
  messages.pop_front();
  state_->inbox.unread -= weight_of(message);
  return message;
}

std::vector<std::byte> Rendezvous::exchange(std::span<const std::byte> message,
                                            std::chrono::nanoseconds timeout) {
  send(message);
  return receive(timeout);
}

void Rendezvous::barrier(std::chrono::nanoseconds timeout) {
  state_->require_own_process();
  const std::uint64_t turn = ++state_->barriers;
  state_->loop.call([&] { state_->link->send(Type::barrier); });
  state_->wait(timeout, "the peer at a barrier", [&] { return state_->inbox.barriers >= turn; });
}

void Rendezvous::check() const {
  state_->require_own_process();
  const std::scoped_lock lock(state_->inbox.mutex);
  if (state_->inbox.failure) throw Error(*state_->inbox.failure);
}

void Rendezvous::abort(const Error& reason) {
  state_->require_own_process();
  state_->loop.call([&] { state_->link->send(Type::failure, reason); });
}

const std::string& Rendezvous::local_address() const {
  return state_->local_address;
}

const std::string& Rendezvous::peer_address() const {
  return state_->peer_address;
}

}  // namespace gpuwire
