#include "support/sockets.h"

#include "peer/secret.h"
#include "peer/wire.h"

#include <netinet/udp.h>
#include <poll.h>

#include "net/socket_address.h"

namespace gpuwire::test {

Peer::Peer(const std::string& host, std::uint16_t port) : host_(host) {
  auto address = detail::SocketAddress::resolve({"udp", host, port}, AF_UNSPEC);
  socket_ = detail::FileDescriptor(socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  socklen_t length = address.length();
  if (!socket_ || bind(socket_.get(), &address.any, length) != 0)
    throw std::runtime_error("cannot bind");
  getsockname(socket_.get(), &address.any, &length);
  port_ = address.port();
}

void Peer::send(std::uint16_t to_port, const Bytes& payload, int segment) const {
  const auto to = detail::SocketAddress::resolve({"udp", host_, to_port}, AF_UNSPEC);
  setsockopt(socket_.get(), SOL_UDP, UDP_SEGMENT, &segment, sizeof segment);
  if (sendto(socket_.get(), payload.data(), payload.size(), 0, &to.any, to.length()) !=
      std::ssize(payload))
    throw std::runtime_error("cannot send");
}

Bytes Peer::receive() const {
  pollfd readable{socket_.get(), POLLIN, 0};
  if (poll(&readable, 1, 20000) != 1) throw std::runtime_error("nothing arrived");
  Bytes payload(65536);
  payload.resize(recv(socket_.get(), payload.data(), payload.size(), 0));
  return payload;
}

detail::Handshake proven_handshake(std::uint16_t port) {
  const detail::SharedSecret secret("");
  detail::Handshake ours{.purpose = detail::Purpose::rendezvous};
  ours.words = secret.introduce(detail::Role::caller, detail::Duration::max(), std::nullopt, port);
  Stray first(port);
  first.say(detail::pack(ours));
  const auto theirs = detail::MessageReader(first.hear(sizeof ours)).get<detail::Handshake>();
  first.reset();
  ours.words = secret.introduce(detail::Role::caller, detail::Duration::max(),
                                detail::SharedSecret::nonce_in(theirs.words), port);
  return ours;
}

}  // namespace gpuwire::test
