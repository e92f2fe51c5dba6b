#include "engines/udp/udp_link.h"

#include <fmt/core.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>

#include "engines/common/steering.h"
#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

constexpr int kSendBufferBytes = 8 << 20;

}  // namespace

UdpLink::UdpLink(const InterfaceConfig& interface, bool stamps, Diagnostics& diagnostics)
    : SocketLink(interface, device_of_socket(interface), stamps),
      diagnostics_(diagnostics),
      reply_to_(interface.socket_config->reply_to),
      gro_(interface.socket_config->gro) {
  const SocketConfig& config = *interface.socket_config;
  const auto local = parse_endpoint(config.local_addr);
  std::optional<SocketAddress> remote;
  if (local) local_ = SocketAddress::resolve(*local, AF_UNSPEC);
  if (const auto endpoint = parse_endpoint(config.remote_addr)) {
    remote = SocketAddress::resolve(*endpoint, local_.family());
    if (remote->port() != 0) peer_.store(*remote);
    if (!local) local_ = SocketAddress::wildcard(remote->family());
  }
  follows_peer_ = config.mode == SocketMode::server && !(remote && remote->is_multicast());
  if (follows_peer_) only_peer_ = remote;

  if (local_.is_multicast() && local_.family() == AF_INET6 && local_.v6.sin6_scope_id == 0) {
    local_.v6.sin6_scope_id = find_interface(interface.address);
  }

  // Binding alone first shows a port that is taken, which SO_REUSEPORT would share in silence.
  open_socket(false);
  // Every socket of a multicast group gets every datagram.
  if (local_.family() == AF_INET && !local_.is_multicast()) {
    sockets_.clear();
    open_socket(true);
    shares_port_ = attach_steering(sockets_[0].get(), SocketGroup::udp, FlowTable(RxConfig{}), {});
    if (!shares_port_) set_option(sockets_[0].get(), SOL_SOCKET, SO_REUSEPORT, 0);
  }
  set_up_multicast(interface, remote);

  const int socket = sockets_[0].get();
  // Kernels without GSO would ignore the control message and send one long datagram.
  gso_ = config.gso && set_option(socket, SOL_UDP, UDP_SEGMENT, 0);
  if (!set_option(socket, SOL_SOCKET, SO_SNDBUFFORCE, kSendBufferBytes)) {
    set_option(socket, SOL_SOCKET, SO_SNDBUF, kSendBufferBytes);
  }
}

bool UdpLink::is_only_peer(const SocketAddress& from) const {
  const SocketAddress& peer = *only_peer_;
  if (peer.port() != 0 && peer.port() != from.port()) return false;
  if (const auto ipv4 = peer.ipv4()) return *ipv4 == 0 || ipv4 == from.ipv4();
  return IN6_IS_ADDR_UNSPECIFIED(&peer.v6.sin6_addr) ||
         IN6_ARE_ADDR_EQUAL(&peer.v6.sin6_addr, &from.v6.sin6_addr);
}

std::string UdpLink::only_peer() const {
  return only_peer_->port() != 0 ? only_peer_->to_string() : only_peer_->host();
}

bool UdpLink::note_sender(const SocketAddress& from) {
  if (!follows_peer_) return true;
  if (reply_to_ == ReplyTo::first && !(is_peer_open_ && is_peer_open_.exchange(false)))
    return !has_sink_ || peer_.load().value_or(from) == from;
  peer_.store(from);
  return true;
}

/// A server learns that its client has gone from the ICMP errors that its datagrams cause.
void UdpLink::ask_for_bounces(int socket) const {
  if (!has_sink_ || !follows_peer_ || reply_to_ != ReplyTo::first) return;
  set_option(socket, IPPROTO_IP, IP_RECVERR, 1);
  if (local_.family() == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_RECVERR, 1);
}

bool UdpLink::take_bounces(int socket) {
  const int code = errno;
  SocketAddress to{};
  for (msghdr message{.msg_name = &to, .msg_namelen = sizeof to};
       recvmsg(socket, &message, MSG_ERRQUEUE) >= 0; message.msg_namelen = sizeof to) {
    if (code == ECONNREFUSED && peer_.load() == to) is_peer_open_ = true;
  }
  errno = code;
  return has_sink_ && follows_peer_ && reply_to_ == ReplyTo::first &&
         (code == ECONNREFUSED || code == EHOSTUNREACH || code == ENETUNREACH ||
          code == EHOSTDOWN || code == EACCES || code == EMSGSIZE || code == EPROTO ||
          code == ENOPROTOOPT);
}

void UdpLink::open_socket(bool shared_port) {
  FileDescriptor fd(socket(local_.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) refuse_bind(local_.to_string(), errno);
  if (shared_port) set_option(fd.get(), SOL_SOCKET, SO_REUSEPORT, 1);
  if (local_.family() == AF_INET6) {
    set_option(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    set_option(fd.get(), IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
  }
  // Several programs may listen to a group.
  if (local_.is_multicast()) set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (gro_) set_option(fd.get(), SOL_UDP, UDP_GRO, 1);
  if (local_.ipv4().value_or(0) == 0) set_option(fd.get(), IPPROTO_IP, IP_PKTINFO, 1);
  timestamps().request(fd.get());
  ask_for_bounces(fd.get());

  if (bind(fd.get(), &local_.any, local_.length()) != 0) refuse_bind(local_.to_string(), errno);
  if (sockets_.empty())
    local_ = local_address_of(fd.get());  // The kernel may have chosen the port.
  sockets_.push_back(std::move(fd));
}

std::unique_ptr<RxEngine> UdpLink::add_source(const Source& source) {
  if (sources_ == sockets_.size()) open_socket(true);
  const int socket = sockets_[sources_].get();
  const std::size_t granted = set_receive_buffer(socket, source.buffer_bytes);
  if (granted < source.buffer_bytes) {
    diagnostics_.warn(fmt::format(
        "interface '{}' got a socket buffer of {} bytes, so bursts may be lost; for the {} it asks "
        "for, run: sysctl -w net.core.rmem_max={}",
        name(), granted, source.buffer_bytes, source.buffer_bytes));
  }
  apply_user_options(socket);
  auto engine = make_udp_receiver(*this, socket);
  ++sources_;
  return engine;
}

std::unique_ptr<TxEngine> UdpLink::add_sink(const Sink& /*sink*/) {
  has_sink_ = true;
  for (const FileDescriptor& socket : sockets_) ask_for_bounces(socket.get());
  return make_udp_sender(*this, sockets_[0].get());
}

bool UdpLink::can_steer(const FlowTable& flows) const {
  return shares_port_ && is_steerable(flows);
}

void UdpLink::steer(const FlowTable& flows, const Steering& steering) {
  if (sources_ > 1 && !attach_steering(sockets_[0].get(), SocketGroup::udp, flows, steering)) {
    diagnostics_.warn(steering_refused(name()));
  }
}

void UdpLink::visit_sockets(const std::function<void(int)>& visit) {
  for (const FileDescriptor& socket : sockets_) visit(socket.get());
}

void UdpLink::set_up_multicast(const InterfaceConfig& interface,
                               const std::optional<SocketAddress>& remote) {
  const bool joins = local_.is_multicast();
  const bool sends = remote && remote->is_multicast();
  if (!joins && !sends) return;
  // 0 leaves the choice to the routing table.
  const unsigned index = find_interface(interface.address);
  const std::string& address = interface.address;
  const bool any = address.empty() || address == "0.0.0.0" || address == "::" ||
                   parse_ipv4(address).value_or(0) >> 28 == 14 || address.starts_with("ff");
  const bool ipv4 = local_.family() == AF_INET;
  errno = ENODEV;
  bool done = index != 0 || any;
  if (done && joins) {
    const auto to_storage = [](const SocketAddress& from) {
      sockaddr_storage storage{};
      std::copy_n(reinterpret_cast<const char*>(&from), from.length(),
                  reinterpret_cast<char*>(&storage));
      return storage;
    };
    const int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
    // Routers ignore a join to a source-specific group that names no source.
    done = only_peer_ && only_peer_->is_one_host()
               ? set_option(sockets_[0].get(), level, MCAST_JOIN_SOURCE_GROUP,
                            group_source_req{index, to_storage(local_), to_storage(*only_peer_)})
               : set_option(sockets_[0].get(), level, MCAST_JOIN_GROUP,
                            group_req{index, to_storage(local_)});
  }
  if (done && sends) {
    done = ipv4 ? set_option(sockets_[0].get(), IPPROTO_IP, IP_MULTICAST_IF,
                             ip_mreqn{{}, {}, static_cast<int>(index)})
                : set_option(sockets_[0].get(), IPPROTO_IPV6, IPV6_MULTICAST_IF, index);
  }
  if (done) return;
  throw Error(Layer::device,
              fmt::format("interface '{}' cannot use multicast on '{}': {}", name(), address,
                          describe_errno()),
              "Set address to the name or IP address of the network interface for the group.");
}

}  // namespace gpuwire::detail
