#include "engines/tcp/tcp_link.h"

#include <fmt/core.h>
#include <netinet/tcp.h>
#include <poll.h>

#include "base/thread.h"

namespace gpuwire::detail {
namespace {

constexpr Duration kConnectionTick = 10ms;
constexpr Duration kTimeToConnect = 3s;
constexpr Duration kTimeBetweenCalls = 100ms;
/// A caller that has finished sending can be answered until the connection has been idle this long.
constexpr Duration kTimeToReply = 1s;

/// Closing with unread input would reset the connection, and discard what has yet to leave.
void hang_up(int socket) {
  shutdown(socket, SHUT_WR);
  recv(socket, nullptr, INT32_MAX, MSG_TRUNC);
}

}  // namespace

TcpLink::TcpLink(const InterfaceConfig& interface, bool stamps, Diagnostics& diagnostics)
    : SocketLink(interface, device_of_socket(interface), stamps),
      diagnostics_(diagnostics),
      message_size_(interface.socket_config->message_size),
      connections_(kMostConnections, interface.socket_config->reply_to) {
  const SocketConfig& config = *interface.socket_config;
  const auto local = parse_endpoint(config.local_addr);
  if (local) local_ = SocketAddress::resolve(*local, AF_UNSPEC);
  if (config.mode == SocketMode::client) {
    remote_ = SocketAddress::resolve(parse_endpoint(config.remote_addr).value(), local_.family());
    if (!local) local_ = SocketAddress::wildcard(remote_->family());
  }
  anchor_ = open_socket();
  if (!anchor_ || (!remote_ && listen(anchor_.get(), SOMAXCONN) != 0))
    refuse_bind(local_.to_string("tcp"), errno);
  connection_thread_ =
      start_thread("gw-tcp", {}, [this](const std::stop_token& stop) { keep(stop); });
}

/// Accepted sockets inherit these options.
FileDescriptor TcpLink::open_socket() {
  FileDescriptor fd(socket(local_.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return fd;
  set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(fd.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  // An idle peer that has vanished is given up after 20 s.
  set_option(fd.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(fd.get(), IPPROTO_TCP, TCP_KEEPIDLE, 10);
  set_option(fd.get(), IPPROTO_TCP, TCP_KEEPINTVL, 2);
  set_option(fd.get(), IPPROTO_TCP, TCP_KEEPCNT, 5);
  if (local_.family() == AF_INET6) set_option(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  timestamps().request(fd.get());
  apply_user_options(fd.get());
  return bind(fd.get(), &local_.any, local_.length()) == 0 ? std::move(fd) : FileDescriptor();
}

void TcpLink::keep(const std::stop_token& stop) {
  TimePoint next_call;
  while (!stop.stop_requested()) {
    review(false);
    connections_.remove_if([&](TcpConnection& connection) {
      if (!is_over(connection)) return false;
      connection.broken = true;
      hang_up(connection.socket.get());
      return true;
    });
    if (remote_ && connections_.size() == 0 && Clock::now() >= next_call) {
      next_call = deadline_after(kTimeBetweenCalls);
      call(stop);
    } else if (await(listener(), POLLIN, deadline_after(kConnectionTick)) != 0 &&
               !accept_callers()) {
      std::this_thread::sleep_for(kConnectionTick);
    }
  }
}

bool TcpLink::is_over(TcpConnection& connection) const {
  // A server with no queue at all keeps what callers sent for the queue that may come.
  if (!receives_ && (sends_ || remote_) && await(connection.socket.get(), POLLRDHUP, kAtOnce) != 0)
    connection.read_ended = true;
  return connection.read_ended && (remote_ || !sends_ || connection.broken ||
                                   Clock::now() - connection.last_used.load() > kTimeToReply);
}

void TcpLink::call(const std::stop_token& stop) {
  FileDescriptor socket = open_socket();
  if (!socket ||
      (connect(socket.get(), &remote_->any, remote_->length()) != 0 && errno != EINPROGRESS)) {
    call_failure_ = errno;
    return;
  }
  const TimePoint deadline = deadline_after(kTimeToConnect);
  while (await(socket.get(), POLLOUT, deadline_after(kConnectionTick)) == 0) {
    if (stop.stop_requested() || Clock::now() >= deadline) return;
  }
  int failure = take_error(socket.get());
  // A socket that calls a free port of its own host can reach itself.
  if (failure == 0 && local_address_of(socket.get()).to_string() == remote_->to_string())
    failure = ECONNREFUSED;
  if (failure == 0) {
    const std::scoped_lock lock(mutex_);
    adopt(std::move(socket));
  } else {
    call_failure_ = failure;
  }
}

bool TcpLink::accept_callers() {
  const std::scoped_lock lock(mutex_);
  for (std::size_t i = 0; i < kMostConnections; ++i) {
    FileDescriptor socket = FileDescriptor::from(
        [&] { return accept4(listener(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket) return errno == EAGAIN;
    if (connections_.size() == kMostConnections) {
      ++turned_away_;
    } else {
      adopt(std::move(socket));
    }
  }
  return true;
}

/// Needs the lock.
void TcpLink::adopt(FileDescriptor socket) {
  apply_user_options(socket.get());
  const SocketAddress local = local_address_of(socket.get());
  SocketAddress peer = peer_address_of(socket.get());
  if (peer.family() == AF_UNSPEC) peer = SocketAddress::wildcard(local.family());  // It has gone.
  auto made = std::make_shared<TcpConnection>();
  TcpConnection& connection = *made;
  connection.socket = std::move(socket);
  connection.id = ++made_;
  connection.key = key_of(peer, local, kProtocolTcp);
  connection.ipv6 = {peer.v6.sin6_addr, local.v6.sin6_addr};
  connection.partial.reserve(message_size_.value_or(0));
  connections_.add(std::move(made));
}

std::unique_ptr<RxEngine> TcpLink::add_source(const Source& /*source*/) {
  receives_ = true;
  return make_tcp_receiver(*this);
}

std::unique_ptr<TxEngine> TcpLink::add_sink(const Sink& /*sink*/) {
  sends_ = true;
  return make_tcp_sender(*this);
}

void TcpLink::visit_sockets(const std::function<void(int)>& visit) {
  const std::scoped_lock lock(mutex_);
  for (const auto& connection : connections_.copy()) visit(connection->socket.get());
  if (anchor_) visit(anchor_.get());
}

void TcpLink::close(Diagnostics& /*diagnostics*/) {
  connection_thread_ = {};
  review(true);
  const std::scoped_lock lock(mutex_);
  for (const auto& connection : connections_.copy()) hang_up(connection->socket.get());
  connections_.remove_if([](const TcpConnection&) { return true; });
  anchor_ = {};
}

void TcpLink::review(bool is_final) {
  std::vector<std::string> warnings;
  std::unique_lock lock(mutex_);
  if (remote_ && made_ == 0 && (is_final || Clock::now() - started_ > kTimeToConnect)) {
    warnings.push_back(fmt::format("interface '{}' has never reached {}: {}", name(),
                                   remote_->to_string("tcp"), describe_errno(call_failure_)));
  } else if (remote_ && made_ > 1) {
    warnings.push_back(fmt::format(
        "interface '{}' connected {} times; what was on its way at each break may be lost", name(),
        made_));
  }
  if (turned_away_ != 0) {
    warnings.push_back(
        fmt::format("interface '{}' turned {} callers away, since it had {} connections", name(),
                    turned_away_, kMostConnections));
  }
  lock.unlock();
  diagnostics_.review(this, warnings, is_final);
}

}  // namespace gpuwire::detail
