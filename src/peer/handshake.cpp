#include "peer/handshake.h"

#include <fmt/core.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <thread>

#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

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

constexpr const char* kEncryptionAdvice = "Set encryption to off on both sides, or on neither.";

[[noreturn]] void throw_refusal(const Call& call, Refused why) {
  const std::string peer = fmt::format("the peer at {} port {}", call.to.host(), call.to.port());
  switch (why) {
    case Refused::needs_tls:
      throw Error(Layer::config, peer + " requires encryption, and this side has it off",
                  kEncryptionAdvice);
    case Refused::has_no_tls:
      throw Error(Layer::config, peer + " has encryption off, and this side requires it",
                  kEncryptionAdvice);
    case Refused::other_key:
      throw Error(Layer::connection, peer + " has another secret or key", call.advice_on_key);
    case Refused::no_files:
      throw Error(Layer::connection, peer + " refused the connection: " + describe_errno(EMFILE),
                  "Raise its limit on open files (ulimit -n).");
    default:
      throw Error(Layer::connection, peer + " refused the connection, since it is out of memory",
                  "Free some memory there, or raise its limit.");
  }
}

// These return 0, or the errno of why they failed.

int exchange_handshakes(const Call& call, TimePoint deadline, const Handshake& ours,
                        PeerSocket& peer_socket) {
  Socket& socket = *peer_socket.socket;
  Handshake& theirs = peer_socket.handshake;
  if (socket.send(&ours, sizeof ours) < 0) return errno;
  for (std::size_t got = 0; got < sizeof theirs;) {
    const ssize_t count =
        socket.receive(reinterpret_cast<char*>(&theirs) + got, sizeof theirs - got);
    if (count == 0) return ECONNRESET;
    if (count < 0 && errno != EAGAIN) return errno;
    if (count < 0 && !wait_for(socket.get(), POLLIN, call, deadline)) return ETIMEDOUT;
    got += std::max<ssize_t>(count, 0);
    if (got >= sizeof Handshake::kMagic && theirs.magic != Handshake::kMagic) return EPROTO;
  }
  if (theirs.protocol != Handshake::kProtocol) throw version_error(theirs);
  // A socket that calls a free port of its own host can reach itself.
  if (theirs.role != Role::listener) return ECONNREFUSED;
  if (theirs.purpose == ours.purpose) return 0;
  if (theirs.purpose != Purpose::refusal) return EPROTO;
  const auto why = static_cast<Refused>(theirs.words[0]);
  if (why == Refused::needs_tls && call.encryption == Encryption::automatic) return ENOKEY;
  throw_refusal(call, why);
}

int start_tls(const Call& call, TimePoint deadline, PeerSocket& peer_socket) {
  if (const int failure =
          exchange_handshakes(call, deadline, {.purpose = Purpose::tls}, peer_socket))
    return failure;
  Socket& socket = *peer_socket.socket;
  socket.start_tls(call.key, true);
  for (;;) {
    const Socket::TlsProgress progress = socket.continue_tls();
    if (progress == Socket::TlsProgress::done) return 0;
    if (progress == Socket::TlsProgress::broken) return ECONNRESET;
    if (progress == Socket::TlsProgress::other_key) throw_refusal(call, Refused::other_key);
    if (!wait_for(socket.get(), POLLIN, call, deadline)) return ETIMEDOUT;
  }
}

int attempt(const Call& call, TimePoint deadline, bool encrypts, PeerSocket& peer_socket) {
  peer_socket = {std::make_shared<Socket>(open_socket(call)), {}};
  const int socket = peer_socket.socket->get();
  if (connect(socket, &call.to.any, call.to.length()) != 0 && errno != EINPROGRESS) return errno;
  if (!wait_for(socket, POLLOUT, call, deadline)) return ETIMEDOUT;
  if (const int failure = encrypts ? start_tls(call, deadline, peer_socket) : 0) return failure;
  return exchange_handshakes(call, deadline, call.handshake, peer_socket);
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

void answer(Socket& socket, Purpose purpose, const Handshake::Words& words) {
  const Handshake handshake{.purpose = purpose, .role = Role::listener, .words = words};
  socket.send(&handshake, sizeof handshake);
}

std::string describe(Refused why) {
  switch (why) {
    case Refused::needs_tls:
      return "it did not use encryption, which this side requires";
    case Refused::has_no_tls:
      return "it requires encryption, and this side has it off";
    case Refused::other_key:
      return "it has another secret or key";
    case Refused::no_files:
      return "this process has reached its limit on open files (ulimit -n)";
    default:
      return "this process is out of memory";
  }
}

PeerSocket dial(const Call& call) {
  const TimePoint deadline = deadline_after(call.timeout);
  for (;;) {
    PeerSocket peer_socket;
    const bool encrypts = call.encryption == Encryption::on ||
                          (call.encryption == Encryption::automatic && !call.to.is_loopback());
    int failure = attempt(call, deadline, encrypts, peer_socket);
    if (failure == ENOKEY) failure = attempt(call, deadline, true, peer_socket);
    if (failure == 0) return peer_socket;
    const std::string where = fmt::format("{} port {}", call.to.host(), call.to.port());
    if (failure == EPROTO) {
      throw Error(Layer::connection, "something other than the peer listens at " + where,
                  "Check the address, or choose another port.");
    }
    if (!call.retry || Clock::now() + 2 * kStep >= deadline) {
      throw Error(Layer::connection,
                  fmt::format("cannot reach the peer at {}: {}", where, describe_errno(failure)),
                  "Check that it is running, its address, and any firewall between you.");
    }
    if (call.check) call.check();
    std::this_thread::sleep_for(kStep);
  }
}

}  // namespace gpuwire::detail

gpuwire::Encryption gpuwire::parse_encryption(std::string_view name) {
  if (name == "auto") return Encryption::automatic;
  if (name == "on" || name == "off") return name == "on" ? Encryption::on : Encryption::off;
  throw Error(Layer::config, fmt::format("encryption cannot be '{}'", name),
              "Give auto, on or off.");
}
