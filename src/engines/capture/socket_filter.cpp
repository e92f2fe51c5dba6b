#include "engines/capture/socket_filter.h"

#include <fmt/core.h>

#include <cstring>

#include "config/derived.h"

namespace gpuwire::detail {
namespace {

/// Empty for a host's name, which need not be known where a capture is read.
std::optional<SocketAddress> as_number(const std::optional<Endpoint>& endpoint) {
  if (!endpoint || (!parse_ipv4(endpoint->host) && endpoint->host.find(':') == std::string::npos))
    return std::nullopt;
  return SocketAddress::resolve(*endpoint, AF_UNSPEC);
}

bool is_address(const SocketAddress& wanted, bool has_ipv4, std::uint32_t ipv4,
                const std::byte* ipv6) {
  if (wanted.family() == AF_INET) return has_ipv4 && wanted.ipv4() == ipv4;
  return ipv6 != nullptr && std::memcmp(ipv6, &wanted.v6.sin6_addr, sizeof(in6_addr)) == 0;
}

}  // namespace

SocketFilter::SocketFilter(const InterfaceConfig& interface) {
  if (scheme_of(interface) != "udp") return;
  const std::optional<Endpoint> local = parse_endpoint(interface.socket_config->local_addr);
  port_ = local ? local->port.value_or(0) : 0;
  group_ = as_number(local);
  if (group_ && !group_->is_multicast()) group_.reset();
  if (!group_ || interface.socket_config->mode != SocketMode::server) return;
  source_ = as_number(parse_endpoint(interface.socket_config->remote_addr));
  if (source_ && !source_->is_one_host()) source_.reset();
}

bool SocketFilter::is_for_group(const PacketView& view) const {
  const FlowKey& key = view.key;
  return is_address(*group_, key.has_ipv4, key.ip_dst,
                    view.ipv6 != nullptr ? view.ipv6 + sizeof(in6_addr) : nullptr) &&
         (!source_ || is_address(*source_, key.has_ipv4, key.ip_src, view.ipv6));
}

std::string SocketFilter::describe() const {
  return fmt::format("port {}{}{}", port_, group_ ? " of group " + group_->host() : "",
                     source_ ? " from " + source_->host() : "");
}

}  // namespace gpuwire::detail
