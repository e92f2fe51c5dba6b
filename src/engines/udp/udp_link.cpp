#include "engines/udp/udp_link.h"

#include <fmt/core.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>

#include "engines/udp/steering.h"

namespace gpuwire::detail {
namespace {

constexpr int kSendBufferBytes = 8 << 20;

template <class T>
bool set_option(int socket, int level, int option, const T& value) {
  return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

[[noreturn]] void refuse_bind(const std::string& name, const SocketAddress& address, int code) {
  const std::string message = fmt::format("interface '{}' cannot use {}: {}", name,
                                          address.to_string(), describe_errno(code));
  if (code == EADDRINUSE) {
    throw Error(Layer::lifecycle, message, "Stop the program that has the port, or use another.");
  }
  if (code == EADDRNOTAVAIL || code == EAFNOSUPPORT || code == EINVAL) {
    throw Error(Layer::device, message, "Give an address of this machine, or 0.0.0.0.");
  }
  throw Error(Layer::system, message,
              code == EACCES ? "Use a port above 1023, or grant CAP_NET_BIND_SERVICE."
                             : "Check the limit on open files (ulimit -n).");
}

}  // namespace

std::size_t set_receive_buffer(int socket, std::size_t bytes) {
  int size = static_cast<int>(bytes);
  if (!set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, size)) {
    set_option(socket, SOL_SOCKET, SO_RCVBUF, size);
  }
  socklen_t length = sizeof size;
  getsockopt(socket, SOL_SOCKET, SO_RCVBUF, &size, &length);
  return size / 2;  // Linux doubles the figure, for its own overhead.
}

UdpLink::UdpLink(const InterfaceConfig& interface, std::size_t receive_buffer_bytes, Notes& notes)
    : name_(interface.name) {
  const SocketConfig& config = *interface.socket_config;
  const auto local = parse_endpoint(config.local_addr);
  std::optional<SocketAddress> remote;
  if (local) local_ = SocketAddress::resolve(*local, AF_UNSPEC);
  if (const auto endpoint = parse_endpoint(config.remote_addr)) {
    remote = SocketAddress::resolve(*endpoint, local_.family());
    peer_.store(*remote);
    if (!local) local_ = SocketAddress::wildcard(remote->family());
  }
  follows_peer_ = config.mode == SocketMode::server && !(remote && remote->is_multicast());

  // Binding alone first shows a port that is taken, which SO_REUSEPORT would share in silence.
  sockets_.push_back(open_socket(interface, false));
  if (auto program = steering_program(interface.rx, local_); !program.empty()) {
    sockets_.clear();
    while (sockets_.size() < interface.rx.queues.size()) {
      sockets_.push_back(open_socket(interface, true));
    }
    const sock_fprog filter{static_cast<std::uint16_t>(program.size()), program.data()};
    if (!set_option(socket(0), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, filter)) {
      sockets_.clear();
      sockets_.push_back(open_socket(interface, false));
    }
  }
  set_up_multicast(interface, remote);

  // Kernels without GSO would ignore the control message and send one long datagram.
  gso_ = config.gso && set_option(socket(0), SOL_UDP, UDP_SEGMENT, 0);
  if (!set_option(socket(0), SOL_SOCKET, SO_SNDBUFFORCE, kSendBufferBytes)) {
    set_option(socket(0), SOL_SOCKET, SO_SNDBUF, kSendBufferBytes);
  }
  if (interface.rx.queues.empty()) return;
  for (const FileDescriptor& each : sockets_) {
    const std::size_t granted = set_receive_buffer(each.get(), receive_buffer_bytes);
    if (granted >= receive_buffer_bytes) continue;
    notes.warn(fmt::format(
        "interface '{}' got a socket buffer of {} bytes, so bursts may be lost; for the {} it asks "
        "for, run: sysctl -w net.core.rmem_max={}",
        name_, granted, receive_buffer_bytes, receive_buffer_bytes));
  }
}

FileDescriptor UdpLink::open_socket(const InterfaceConfig& interface, bool shared_port) {
  FileDescriptor fd(::socket(local_.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) refuse_bind(name_, local_, errno);
  if (shared_port) set_option(fd.get(), SOL_SOCKET, SO_REUSEPORT, 1);
  if (local_.family() == AF_INET6) set_option(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (local_.is_multicast()) {
    set_option(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);  // Several programs may listen to a group.
    if (local_.family() == AF_INET6 && local_.v6.sin6_scope_id == 0) {
      local_.v6.sin6_scope_id = find_interface(interface.address);
    }
  }
  if (interface.socket_config->gro) set_option(fd.get(), SOL_UDP, UDP_GRO, 1);
  if (local_.ipv4().value_or(0) == 0) set_option(fd.get(), IPPROTO_IP, IP_PKTINFO, 1);

  socklen_t length = local_.length();
  if (bind(fd.get(), &local_.any, length) != 0) refuse_bind(name_, local_, errno);
  getsockname(fd.get(), &local_.any, &length);  // For the port, if the kernel chose it.
  return fd;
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
    group_req request{};
    request.gr_interface = index;
    std::copy_n(reinterpret_cast<const char*>(&local_), local_.length(),
                reinterpret_cast<char*>(&request.gr_group));
    done = set_option(socket(0), ipv4 ? IPPROTO_IP : IPPROTO_IPV6, MCAST_JOIN_GROUP, request);
  }
  if (done && sends) {
    done = ipv4 ? set_option(socket(0), IPPROTO_IP, IP_MULTICAST_IF,
                             ip_mreqn{{}, {}, static_cast<int>(index)})
                : set_option(socket(0), IPPROTO_IPV6, IPV6_MULTICAST_IF, index);
  }
  if (done) return;
  throw Error(Layer::device,
              fmt::format("interface '{}' cannot use multicast on '{}': {}", name_, address,
                          describe_errno()),
              "Set address to the name or IP address of the network interface for the group.");
}

}  // namespace gpuwire::detail
