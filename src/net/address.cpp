#include "net/address.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <charconv>

#include "base/text.h"

namespace gpuwire::detail {
namespace {

std::optional<std::uint32_t> parse_part(std::string_view text, int base, std::size_t most_digits) {
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc{} || end != text.end() || text.size() > most_digits) return std::nullopt;
  return value;
}

}  // namespace

std::optional<MacAddress> parse_mac(std::string_view text) {
  const auto parts = split(text, text.find('-') == std::string_view::npos ? ':' : '-');
  MacAddress address{};
  if (parts.size() != address.size()) return std::nullopt;
  for (std::size_t i = 0; i < address.size(); ++i) {
    const auto part = parse_part(parts[i], 16, 2);
    if (!part) return std::nullopt;
    address[i] = static_cast<std::uint8_t>(*part);
  }
  return address;
}

std::optional<std::uint32_t> parse_ipv4(std::string_view text) {
  const auto parts = split(text, '.');
  if (parts.size() != 4) return std::nullopt;
  std::uint32_t address = 0;
  for (const std::string_view digits : parts) {
    const auto part = parse_part(digits, 10, 3);
    if (!part || *part > 255) return std::nullopt;
    address = address << 8 | *part;
  }
  return address;
}

std::string format_ipv4(std::uint32_t address) {
  return fmt::format("{}.{}.{}.{}", address >> 24, address >> 16 & 255, address >> 8 & 255,
                     address & 255);
}

bool is_host(const std::string& text) {
  in6_addr ipv6{};
  if (parse_ipv4(text) || inet_pton(AF_INET6, text.substr(0, text.find('%')).c_str(), &ipv6) == 1)
    return true;
  // Digits and dots alone are a mistyped address, though the resolver would accept some.
  return text.find_first_not_of("0123456789.") != std::string::npos && text.front() != '-' &&
         lower_case(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") ==
             std::string::npos;
}

std::optional<std::string> parse_pci_address(std::string_view text) {
  auto parts = split(text, ':');
  if (parts.size() == 2) parts.insert(parts.begin(), "0");
  if (parts.size() != 3) return std::nullopt;
  const auto slot = split(parts[2], '.');
  const auto domain = parse_part(parts[0], 16, 8);
  const auto bus = parse_part(parts[1], 16, 2);
  const auto device = parse_part(slot.front(), 16, 2);
  const auto function = parse_part(slot.back(), 8, 1);
  if (slot.size() != 2 || !domain || !bus || !device || !function) return std::nullopt;
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", *domain, *bus, *device, *function);
}

std::string Endpoint::to_string() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return scheme + "://" + (ipv6 ? "[" + host + "]" : host) +
         (port ? ":" + std::to_string(*port) : "");
}

std::optional<Endpoint> parse_endpoint(std::string_view text) {
  const std::size_t scheme_end = text.find("://");
  if (scheme_end == std::string_view::npos) return std::nullopt;
  Endpoint endpoint;
  endpoint.scheme = lower_case(text.substr(0, scheme_end));
  if (endpoint.scheme == "rdma") endpoint.scheme = "roce";
  if (endpoint.scheme != "udp" && endpoint.scheme != "tcp" && endpoint.scheme != "roce") {
    return std::nullopt;
  }
  text.remove_prefix(scheme_end + 3);

  if (const std::size_t query = text.find('?'); query != std::string_view::npos) {
    const std::string option = lower_case(text.substr(query + 1));
    if (option != "engine=ibverbs" && option != "engine=socket") return std::nullopt;
    text = text.substr(0, query);
  }
  const bool bracketed = text.starts_with('[');
  const std::size_t host_end = text.find(bracketed ? ']' : ':');
  if (bracketed && host_end == std::string_view::npos) return std::nullopt;
  endpoint.host = bracketed ? text.substr(1, host_end - 1) : text.substr(0, host_end);
  if (endpoint.host.empty() || endpoint.host.find_first_of(" /") != std::string::npos) {
    return std::nullopt;
  }
  text.remove_prefix(endpoint.host.size() + (bracketed ? 2 : 0));
  if (text.empty()) return endpoint;

  const auto port = parse_part(text.substr(1), 10, 5);
  if (text.front() != ':' || !port || *port > UINT16_MAX) return std::nullopt;
  endpoint.port = static_cast<std::uint16_t>(*port);
  return endpoint;
}

}  // namespace gpuwire::detail
