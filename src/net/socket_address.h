#pragma once

#include <netinet/in.h>

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "net/address.h"

namespace gpuwire::detail {

/// An IPv4 or IPv6 address with a port.
union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;

  /// Throws Error. `family` may be AF_UNSPEC.
  static SocketAddress resolve(const Endpoint& endpoint, int family);
  static SocketAddress wildcard(int family);

  int family() const { return any.sa_family; }
  socklen_t length() const { return family() == AF_INET ? sizeof v4 : sizeof v6; }
  std::uint16_t port() const { return ntohs(family() == AF_INET ? v4.sin_port : v6.sin6_port); }
  /// In host byte order; also for an IPv4 address mapped into IPv6.
  std::optional<std::uint32_t> ipv4() const;
  bool is_multicast() const;
  /// Neither a group nor the wildcard.
  bool is_one_host() const;
  /// Whether it has the same host and port.
  bool operator==(const SocketAddress& other) const;
  bool is_loopback() const;
  std::string host() const;
  std::string to_string(const std::string& scheme = "udp") const;
};

SocketAddress local_address_of(int socket);
SocketAddress peer_address_of(int socket);

/// An address that threads replace and read without a lock.
class SharedAddress {
 public:
  void store(const SocketAddress& address);
  /// Empty until the first store.
  std::optional<SocketAddress> load() const;

 private:
  using Words = std::array<std::uint32_t, sizeof(SocketAddress) / 4>;
  std::atomic<std::uint64_t> version_{0};  ///< Odd during a store.
  std::array<std::atomic<std::uint32_t>, std::tuple_size_v<Words>> words_{};
};

}  // namespace gpuwire::detail
