#include "peer/handshake.h"

#include <fmt/core.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <thread>

#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

/// The limit on open files is the whole process's, and so is this.
std::atomic<TimePoint> last_lacked_file{kAtOnce};

constexpr Duration kStep = 10ms;

bool wait_for(int socket, short event, const Call& call, TimePoint deadline) {
  while (Clock::now() < deadline) {
    if (call.check) call.check();
    if (await(socket, event, std::min(deadline, deadline_after(kStep))) != 0) return true;
  }
  return false;
}

FileDescriptor open_socket(const Call& call) {
  FileDescriptor socket = FileDescriptor::from(
      [&] { return ::socket(call.to.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) {
    throw Error(Layer::system, "cannot open a socket: " + describe_errno(),
                "Raise the limit on open files (ulimit -n).");
  }
  if (call.from && bind(socket.get(), &call.from->any, call.from->length()) != 0) {
    throw Error(Layer::device,
                fmt::format("cannot connect from {}: {}", call.from->host(), describe_errno()),
                "This machine's addresses are " + list_addresses() + ".");
  }
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

/// Returns 0, or why it failed.
int attempt(const Call& call, TimePoint deadline, PeerSocket& peer_socket) {
  const int socket = peer_socket.socket.get();
  if (connect(socket, &call.to.any, call.to.length()) != 0 && errno != EINPROGRESS) return errno;
  if (!wait_for(socket, POLLOUT, call, deadline)) return ETIMEDOUT;
  if (send(socket, &call.handshake, sizeof(Handshake), MSG_NOSIGNAL) < 0) return errno;
  auto* const into = reinterpret_cast<char*>(&peer_socket.handshake);
  for (std::size_t got = 0; got < sizeof(Handshake);) {
    if (!wait_for(socket, POLLIN, call, deadline)) return ETIMEDOUT;
    const ssize_t count = recv(socket, into + got, sizeof(Handshake) - got, 0);
    if (count == 0) return ECONNRESET;
    if (count < 0 && errno != EAGAIN) return errno;
    got += std::max<ssize_t>(count, 0);
    if (got >= sizeof Handshake::kMagic && peer_socket.handshake.magic != Handshake::kMagic)
      return EPROTO;
  }
  if (peer_socket.handshake.protocol != Handshake::kProtocol)
    throw version_error(peer_socket.handshake);
  // A socket that calls a free port of its own host can reach itself.
  if (peer_socket.handshake.role != Role::listener) return ECONNREFUSED;
  return peer_socket.handshake.purpose == call.handshake.purpose ? 0 : EPROTO;
}

}  // namespace

Error version_error(const Handshake& theirs) {
  return {Layer::version,
          fmt::format("the peer speaks protocol {}, and this side speaks {}", theirs.protocol,
                      Handshake::kProtocol),
          "Run the same release of gpuwire on both."};
}

SocketAddress resolve_peer(const std::string& host, std::uint16_t port) {
  return SocketAddress::resolve({"tcp", host, port}, AF_UNSPEC);
}

void answer(int socket, Purpose purpose, const Handshake::Words& words) {
  const Handshake handshake{.purpose = purpose, .role = Role::listener, .words = words};
  send(socket, &handshake, sizeof handshake, MSG_NOSIGNAL);
}

void note_lack_of_files() {
  last_lacked_file = Clock::now();
}

PeerSocket dial(const Call& call) {
  const TimePoint start = Clock::now();
  const TimePoint deadline = deadline_after(call.timeout);
  for (;;) {
    PeerSocket peer_socket{open_socket(call), {}};
    const int failure = attempt(call, deadline, peer_socket);
    if (failure == 0) return peer_socket;
    const std::string where = fmt::format("{} port {}", call.to.host(), call.to.port());
    if (failure == EPROTO) {
      throw Error(Layer::connection, "something other than the peer listens at " + where,
                  "Check the address, or choose another port.");
    }
    if (!call.retry || Clock::now() + 2 * kStep >= deadline) {
      // The peer may be in this same process, and have had no file to accept the connection with.
      const bool lacked_file = last_lacked_file.load() >= start;
      throw Error(Layer::connection,
                  fmt::format("cannot reach the peer at {}: {}", where,
                              describe_errno(lacked_file ? EMFILE : failure)),
                  "Check that it is running, its address, and any firewall between you.");
    }
    if (call.check) call.check();
    std::this_thread::sleep_for(kStep);
  }
}

}  // namespace gpuwire::detail
