#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpuwire::detail {

using MacAddress = std::array<std::uint8_t, 6>;

std::optional<MacAddress> parse_mac(std::string_view text);
/// In host byte order. Leading zeros do not make a part octal.
std::optional<std::uint32_t> parse_ipv4(std::string_view text);
std::string format_ipv4(std::uint32_t address);
/// Whether it is an IPv4 or IPv6 address, or has the form of a host's name.
bool is_host(const std::string& text);
/// As "0000:17:00.0"; the domain may be left out.
std::optional<std::string> parse_pci_address(std::string_view text);

/// scheme://host[:port]
struct Endpoint {
  std::string scheme;  ///< "udp", "tcp" or "roce".
  std::string host;
  std::optional<std::uint16_t> port;

  std::string to_string() const;
};

std::optional<Endpoint> parse_endpoint(std::string_view text);

}  // namespace gpuwire::detail
