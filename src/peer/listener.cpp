#include "peer/listener.h"

#include <fmt/core.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMostCallers = 128;
constexpr Duration kHandshakeTimeout = 10s;

}  // namespace

/// A connection whose handshake has not arrived yet.
class Listener::Caller : public EventLoop::Source {
 public:
  Caller(Listener& listener, FileDescriptor socket)
      : listener_(listener), peer_socket_{std::move(socket), {}} {}

  int socket() const { return peer_socket_.socket.get(); }

  PeerSocket leave() {
    listener_.loop_.remove(*this);
    std::erase_if(listener_.callers_, [this](const auto& other) { return other.get() == this; });
    return std::move(peer_socket_);
  }

  TimePoint service() override {
    auto* const into = reinterpret_cast<char*>(&peer_socket_.handshake);
    ssize_t count = 1;
    while (got_ < sizeof(Handshake) &&
           (count = recv(socket(), into + got_, sizeof(Handshake) - got_, 0)) > 0) {
      got_ += count;
    }
    const bool plausible = peer_socket_.handshake.magic == Handshake::kMagic;
    if (count < 0 && errno == EAGAIN && plausible && Clock::now() < deadline_) return deadline_;
    PeerSocket peer_socket = leave();
    if (got_ < sizeof(Handshake) || !plausible) return kNever;
    if (peer_socket.handshake.protocol != Handshake::kProtocol)
      answer(peer_socket.socket.get(), {});
    listener_.handler_(std::move(peer_socket));
    return kNever;
  }

 private:
  Listener& listener_;
  PeerSocket peer_socket_;
  std::size_t got_ = 0;
  const TimePoint deadline_ = deadline_after(kHandshakeTimeout);
};

Listener::Listener(EventLoop& loop, const SocketAddress& address, Handler handler)
    : loop_(loop),
      handler_(std::move(handler)),
      socket_(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
  if (socket_) {
    set_option(socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    set_option(socket_.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // Connections inherit it.
  }
  if (!socket_ || bind(socket_.get(), &address.any, address.length()) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    const bool foreign = errno == EADDRNOTAVAIL;
    const std::string message = fmt::format("cannot listen at {} port {}: {}", address.host(),
                                            address.port(), describe_errno());
    if (foreign) {
      throw Error(Layer::device, message, "This machine's addresses are " + list_addresses() + ".");
    }
    throw Error(Layer::connection, message, "Choose another port.");
  }
  address_ = local_address_of(socket_.get());
}

std::shared_ptr<Listener> Listener::open(EventLoop& loop, const SocketAddress& address,
                                         Handler handler) {
  std::shared_ptr<Listener> listener(new Listener(loop, address, std::move(handler)));
  loop.call([&] { loop.add(listener, listener->socket_.get()); });
  return listener;
}

void Listener::close() {
  while (!callers_.empty()) callers_.front()->leave();
  loop_.remove(*this);
  socket_ = {};
}

TimePoint Listener::service() {
  // Accepts a few at a time, so that a prompt handshake is read before many new connections evict
  // its own.
  for (std::size_t i = 0; i < kMostCallers / 8; ++i) {
    FileDescriptor socket = FileDescriptor::from(
        [&] { return accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket && errno == EAGAIN) return kNever;
    // accept4 reports EMFILE even if no connection is waiting.
    const bool lacks_file =
        !socket && errno == EMFILE && await(socket_.get(), POLLIN, kAtOnce) != 0;
    if (lacks_file) note_lack_of_files();
    is_out_of_files_ = lacks_file && callers_.empty();
    if (!callers_.empty() && (socket ? callers_.size() == kMostCallers : lacks_file))
      callers_.front()->leave();
    if (!socket) return deadline_after(1ms);
    const auto caller = std::make_shared<Caller>(*this, std::move(socket));
    loop_.add(caller, caller->socket());
    callers_.push_back(caller);
  }
  return kAtOnce;
}

}  // namespace gpuwire::detail
