#include "net/socket_address.h"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

SocketAddress address_by(decltype(getsockname) query, int socket) {
  SocketAddress address{};
  socklen_t length = sizeof address;
  query(socket, &address.any, &length);
  return address;
}

}  // namespace

SocketAddress SocketAddress::resolve(const Endpoint& endpoint, int family) {
  addrinfo hints{};
  hints.ai_family = family;
  hints.ai_socktype = SOCK_DGRAM;
  hints.ai_flags = AI_NUMERICSERV | (family == AF_INET6 ? AI_V4MAPPED : 0);
  // getaddrinfo would take 010 for octal.
  const auto ipv4 = parse_ipv4(endpoint.host);
  const std::string host = ipv4 ? format_ipv4(*ipv4) : endpoint.host;
  addrinfo* found = nullptr;
  const int status =
      getaddrinfo(host.c_str(), std::to_string(endpoint.port.value_or(0)).c_str(), &hints, &found);
  if (status != 0) {
    throw Error(Layer::connection,
                fmt::format("cannot resolve {}: {}", endpoint.to_string(), gai_strerror(status)),
                "Check the host's name, and that both ends use the same IP version.");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // A name with both kinds means IPv4, so that both ends of a config agree.
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  SocketAddress address{};
  std::memcpy(&address, chosen->ai_addr, chosen->ai_addrlen);
  return address;
}

SocketAddress SocketAddress::wildcard(int family) {
  SocketAddress address{};
  address.any.sa_family = static_cast<sa_family_t>(family);
  return address;
}

std::optional<std::uint32_t> SocketAddress::ipv4() const {
  if (family() == AF_INET) return ntohl(v4.sin_addr.s_addr);
  if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) return ntohl(v6.sin6_addr.s6_addr32[3]);
  return std::nullopt;
}

bool SocketAddress::is_one_host() const {
  return !is_multicast() &&
         (family() == AF_INET ? *ipv4() != 0 : !IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr));
}

bool SocketAddress::is_multicast() const {
  return family() == AF_INET ? *ipv4() >> 28 == 14 : IN6_IS_ADDR_MULTICAST(&v6.sin6_addr);
}

bool SocketAddress::is_loopback() const {
  return ipv4() ? *ipv4() >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr);
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(&any, length(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::string SocketAddress::to_string(const std::string& scheme) const {
  return Endpoint{scheme, host(), port()}.to_string();
}

bool SocketAddress::operator==(const SocketAddress& other) const {
  if (family() != other.family() || port() != other.port()) return false;
  return family() == AF_INET ? v4.sin_addr.s_addr == other.v4.sin_addr.s_addr
                             : IN6_ARE_ADDR_EQUAL(&v6.sin6_addr, &other.v6.sin6_addr);
}

SocketAddress local_address_of(int socket) {
  return address_by(getsockname, socket);
}

SocketAddress peer_address_of(int socket) {
  return address_by(getpeername, socket);
}

void SharedAddress::store(const SocketAddress& address) {
  Words words{};
  std::memcpy(words.data(), &address, sizeof address);
  if (std::equal(words.begin(), words.end(), words_.begin())) return;
  // Several receivers may store an address at once. Any of those may end up as the latest.
  std::uint64_t version = version_.load();
  if (version % 2 != 0 || !version_.compare_exchange_strong(version, version + 1)) return;
  for (std::size_t i = 0; i < words.size(); ++i) words_[i] = words[i];
  version_ = version + 2;
}

std::optional<SocketAddress> SharedAddress::load() const {
  for (;;) {
    const std::uint64_t version = version_;
    if (version == 0) return std::nullopt;
    Words words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = words_[i];
    if (version % 2 != 0 || version != version_) continue;
    SocketAddress address{};
    std::memcpy(&address, words.data(), sizeof address);
    return address;
  }
}

}  // namespace gpuwire::detail
