#include "publish/channel.h"

#include <fmt/core.h>
#include <sys/un.h>

namespace gpuwire::detail {
namespace {

struct PublishedAddress {
  explicit PublishedAddress(const std::string& name) {
    const std::string text = fmt::format("gpuwire-batches-{}-{}", geteuid(), name);
    length = offsetof(sockaddr_un, sun_path) + 1 +
             text.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t length;
};

FileDescriptor open_unix_socket() {
  FileDescriptor made = FileDescriptor::from(
      [] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  if (!made)
    throw Error(Layer::system, "cannot open a socket: " + describe_errno(), "Check ulimit -n.");
  return made;
}

/// Empty unless it is a process of this user.
std::optional<int> own_users_peer(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  const bool is_known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
  return is_known && peer.uid == geteuid() ? std::optional(peer.pid) : std::nullopt;
}

}  // namespace

FileDescriptor ReaderChannel::listen(const std::string& name) {
  FileDescriptor listener = open_unix_socket();
  const PublishedAddress own(name);
  if (bind(listener.get(), own.get(), own.length) == 0 && ::listen(listener.get(), SOMAXCONN) == 0)
    return listener;
  throw Error(Layer::lifecycle,
              fmt::format("cannot publish under the name '{}': {}", name,
                          errno == EADDRINUSE ? "another stream does" : describe_errno()),
              "Stop that stream, or choose another name.");
}

std::optional<ReaderChannel> ReaderChannel::accept(int listener) {
  FileDescriptor caller = FileDescriptor::from(
      [&] { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
  const std::optional<int> peer = caller ? own_users_peer(caller.get()) : std::nullopt;
  return peer ? std::optional(ReaderChannel(std::move(caller), *peer)) : std::nullopt;
}

std::optional<ReaderChannel> ReaderChannel::connect(const std::string& name) {
  FileDescriptor own = open_unix_socket();
  const PublishedAddress theirs(name);
  if (::connect(own.get(), theirs.get(), theirs.length) != 0) return std::nullopt;
  if (const std::optional<int> peer = own_users_peer(own.get()))
    return ReaderChannel(std::move(own), *peer);
  throw Error(Layer::connection, fmt::format("another user has taken the name '{}'", name),
              "Publish under another.");
}

void ReaderChannel::flush() {
  if (outbox_.empty()) return;
  const ssize_t sent = send(socket(), outbox_.data(), outbox_.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) outbox_.clear();
  if (sent > 0) outbox_.erase(outbox_.begin(), outbox_.begin() + sent);
}

bool ReaderChannel::has_message() const {
  Head head{};
  if (inbox_.size() - taken_ < sizeof head) return false;
  std::memcpy(&head, &inbox_[taken_], sizeof head);
  return inbox_.size() - taken_ - sizeof head >= head.bytes;
}

std::optional<ReaderChannel::Message> ReaderChannel::receive() {
  while (!has_message()) {
    inbox_.erase(inbox_.begin(),
                 inbox_.begin() + static_cast<std::ptrdiff_t>(std::exchange(taken_, 0)));
    std::array<std::byte, 16384> part;
    const ssize_t got = recv(socket(), part.data(), part.size(), 0);
    is_closed_ = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    if (got <= 0) return std::nullopt;
    inbox_.insert(inbox_.end(), part.begin(), part.begin() + got);
  }
  Head head{};
  std::memcpy(&head, &inbox_[taken_], sizeof head);
  taken_ += sizeof head + head.bytes;
  return Message{head.kind, std::span(inbox_).subspan(taken_ - head.bytes, head.bytes)};
}

}  // namespace gpuwire::detail
