#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <span>
#include <vector>

#include "peer/handshake.h"
#include "support/frames.h"

namespace gpuwire::test {

/// A blocking connection to this machine, which says only what the test tells it to.
class Stray {
 public:
  explicit Stray(std::uint16_t port, const std::string& host = "127.0.0.1")
      : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const detail::SocketAddress to = detail::resolve_peer(host, port);
    const timeval max_wait{20, 0};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &max_wait, sizeof max_wait);
    connected = connect(socket_.get(), &to.any, to.length()) == 0;
  }

  template <class T>
  void say(const std::vector<T>& bytes) const {
    send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  void stop_saying() const { shutdown(socket_.get(), SHUT_WR); }
  /// Fewer if the other side hangs up.
  std::vector<std::byte> hear(std::size_t bytes) const {
    std::vector<std::byte> heard(bytes);
    heard.resize(std::max<ssize_t>(recv(socket_.get(), heard.data(), bytes, MSG_WAITALL), 0));
    return heard;
  }

  void reset() {
    const linger at_once{1, 0};
    setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    socket_ = {};
  }

  bool connected = false;

 private:
  detail::FileDescriptor socket_;
};

/// What a caller with the default secret says first to the Rendezvous that listens at this port.
detail::Handshake proven_handshake(std::uint16_t port);

/// A TCP port of this machine that nothing listens on.
inline std::uint16_t free_tcp_port() {
  const detail::FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const detail::SocketAddress any = detail::resolve_peer("127.0.0.1", 0);
  if (bind(probe.get(), &any.any, any.length()) != 0) return 0;
  return detail::local_address_of(probe.get()).port();
}

/// An ordinary UDP socket on the loopback interface.
class Peer {
 public:
  explicit Peer(const std::string& host = "127.0.0.1", std::uint16_t port = 0);

  std::uint16_t port() const { return port_; }
  /// With `segment`, the kernel cuts the bytes into datagrams of that size.
  void send(std::uint16_t to_port, const Bytes& payload, int segment = 0) const;
  Bytes receive() const;

 private:
  std::string host_;
  detail::FileDescriptor socket_;
  std::uint16_t port_ = 0;
};

inline std::uint16_t free_port() {
  return Peer().port();
}

}  // namespace gpuwire::test
