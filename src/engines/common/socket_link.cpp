#include "engines/common/socket_link.h"

#include <fmt/core.h>

#include "net/net_device.h"

namespace gpuwire::detail {

FlowKey key_of(const SocketAddress& from, const SocketAddress& to, std::uint8_t protocol) {
  const std::optional<std::uint32_t> source = from.ipv4();
  return {.ip_src = source.value_or(0),
          .ip_dst = to.ipv4().value_or(0),
          .ether_type = static_cast<std::uint16_t>(source ? kEtherIpv4 : kEtherIpv6),
          .src_port = from.port(),
          .dst_port = to.port(),
          .protocol = protocol,
          .has_ipv4 = source.has_value(),
          .has_ports = true};
}

std::string device_of_socket(const InterfaceConfig& interface) {
  const std::string named = find_device(interface.address);
  return !named.empty()
             ? named
             : find_device(
                   parse_endpoint(interface.socket_config->local_addr).value_or(Endpoint{}).host);
}

SocketLink::SocketLink(const InterfaceConfig& interface, const std::string& device, bool stamps)
    : name_(interface.name), timestamps_(device, interface.rx.hardware_timestamps, stamps) {}

void SocketLink::set_user_option(int level, int option, std::span<const std::byte> value) {
  // Listed first, so that a connection which is made meanwhile does not miss it.
  std::unique_lock lock(options_mutex_);
  options_.push_back({level, option, {value.begin(), value.end()}});
  lock.unlock();
  int failure = 0;
  visit_sockets([&](int socket) {
    if (setsockopt(socket, level, option, value.data(), value.size()) != 0) failure = errno;
  });
  lock.lock();
  const Option added = std::move(options_.back());
  options_.pop_back();
  if (failure != 0) refuse_option(level, option, failure);
  std::erase_if(options_, [&](const Option& old) {
    return old.level == level && old.option == option && old.value == added.value;
  });
  options_.push_back(added);
}

int SocketLink::user_option(int level, int option) {
  int value = 0;
  std::optional<int> failure;
  visit_sockets([&](int socket) {
    socklen_t length = sizeof value;
    if (!failure) failure = getsockopt(socket, level, option, &value, &length) == 0 ? 0 : errno;
  });
  if (failure != 0) refuse_option(level, option, failure.value_or(ENOTSOCK));
  return value;
}

void SocketLink::apply_user_options(int socket) {
  const std::scoped_lock lock(options_mutex_);
  for (const Option& each : options_)
    setsockopt(socket, each.level, each.option, each.value.data(), each.value.size());
}

void SocketLink::refuse_option(int level, int option, int code) const {
  const bool forbidden = code == EPERM || code == EACCES;
  throw Error(forbidden ? Layer::system : Layer::config,
              fmt::format("interface '{}' cannot use socket option {} of level {}: {}", name_,
                          option, level, describe_errno(code)),
              forbidden ? "Grant CAP_NET_ADMIN."
                        : "Check the option and its value in socket(7), ip(7), udp(7) or tcp(7).");
}

void SocketLink::refuse_bind(const std::string& address, int code) const {
  const std::string message =
      fmt::format("interface '{}' cannot use {}: {}", name_, address, describe_errno(code));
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

}  // namespace gpuwire::detail
