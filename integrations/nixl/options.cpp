#include "nixl/options.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <unistd.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace gpuwire::nixl {
namespace {

std::string variable_for(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
  return "GPUWIRE_NIXL_" + name;
}

template <class Number>
Number to_number(const std::string& name, const std::string& text) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto [stop, failure] = std::from_chars(text.data(), end, number);
  if (failure == std::errc() && stop == end && number >= 0 && number <= 1e9) return number;
  throw Error(Layer::config, name + " cannot be '" + text + "'",
              "Give a number, as that parameter or as " + variable_for(name) + ".");
}

std::string read_variable(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

std::string host_of(const sockaddr& address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(&address, sizeof(sockaddr_storage), host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  return host.data();
}

/// Empty if there is none. Connecting a UDP socket only looks the route up, and sends nothing.
std::string address_of_default_route() {
  for (const char* far : {"203.0.113.1", "2001:db8::1"}) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_DGRAM};
    addrinfo* to = nullptr;
    if (getaddrinfo(far, "9", &hints, &to) != 0) continue;
    const int probe = socket(to->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sockaddr_storage own{};
    socklen_t length = sizeof own;
    const bool has_route = connect(probe, to->ai_addr, to->ai_addrlen) == 0 &&
                           getsockname(probe, reinterpret_cast<sockaddr*>(&own), &length) == 0;
    close(probe);
    freeaddrinfo(to);
    if (has_route) return host_of(reinterpret_cast<const sockaddr&>(own));
  }
  return {};
}

std::string address_of_interface(const std::string& name) {
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return {};
  std::string found;
  for (const ifaddrs* each = all; each != nullptr && found.empty(); each = each->ifa_next) {
    if (each->ifa_name == name && each->ifa_addr != nullptr && each->ifa_addr->sa_family == AF_INET)
      found = host_of(*each->ifa_addr);
  }
  freeifaddrs(all);
  return found;
}

std::string sglang_address() {
  if (read_variable("SGLANG_DISAGGREGATION_NIXL_BACKEND") != "GPUWIRE") return {};
  for (const std::string& address : {read_variable("SGLANG_HOST_IP"), read_variable("HOST_IP"),
                                     address_of_interface(read_variable("SGLANG_LOCAL_IP_NIC"))}) {
    if (!address.empty()) return address;
  }
  return address_of_default_route();
}

std::string lmcache_address() {
  const std::string file = read_variable("LMCACHE_CONFIG_FILE");
  const YAML::Node config = file.empty() ? YAML::Node() : YAML::LoadFile(file);
  const auto setting = [&](const char* key, const char* variable) {
    const std::string overriding = read_variable(variable);
    return overriding.empty() && config.IsMap() && config[key] && config[key].IsScalar()
               ? config[key].Scalar()
               : overriding;
  };
  // A sender does not listen.
  return setting("pd_role", "LMCACHE_PD_ROLE") == "receiver"
             ? setting("pd_peer_host", "LMCACHE_PD_PEER_HOST")
             : setting("p2p_host", "LMCACHE_P2P_HOST");
}

/// Where the stack that runs in this process listens for its own peers, or else loopback.
std::string side_channel_address() {
  std::string address = sglang_address();
  if (address.empty()) address = lmcache_address();
  if (address.empty()) address = read_variable("VLLM_NIXL_SIDE_CHANNEL_HOST");
  // A descriptor has to name one address.
  if (address == "0.0.0.0" || address == "::" || address == "*")
    address = address_of_default_route();
  return address.empty() ? TransferOptions().address : address;
}

}  // namespace

Parameters default_parameters() {
  return {{"address", ""},   {"port", ""},        {"transport", ""},    {"channels", ""},
          {"workers", ""},   {"device_list", ""}, {"peer_timeout", ""}, {"request_timeout", ""},
          {"gid_index", ""}, {"encryption", ""},  {"secret", ""},       {"counters", ""}};
}

Options options_for(const std::string& agent, const Parameters& given) {
  Parameters all = default_parameters();
  for (const auto& [name, value] : given) {
    if (all.contains(name)) continue;
    std::string known;
    for (const auto& each : all) known += (known.empty() ? "" : ", ") + each.first;
    throw Error(Layer::config, "there is no parameter '" + name + "'", "Use " + known + ".");
  }
  // The stacks take their blocks back after 30 s, so a transfer has to have ended before then.
  TransferOptions options{.address = "",
                          .request_timeout = std::chrono::seconds(20),
                          .rdma = {.device = "all"},
                          .name = agent};
  for (auto& [name, value] : all) {
    if (given.contains(name)) value = given.at(name);
    if (value.empty()) value = read_variable(variable_for(name));
    if (value.empty()) continue;
    if (name == "address") options.address = value;
    if (name == "port") options.port = to_number<std::uint16_t>(name, value);
    if (name == "transport") options.transport = value;
    if (name == "channels") options.channels = to_number<unsigned>(name, value);
    if (name == "workers") options.workers = to_number<unsigned>(name, value);
    if (name == "device_list") options.rdma.device = value;
    if (name == "gid_index") options.rdma.gid_index = to_number<unsigned>(name, value);
    if (name == "encryption") options.encryption = parse_encryption(value);
    if (name == "secret") options.secret = value;
    if (name.ends_with("_timeout")) {
      (name == "peer_timeout" ? options.peer_timeout : options.request_timeout) =
          std::chrono::duration_cast<std::chrono::nanoseconds>(
              std::chrono::duration<double>(to_number<double>(name, value)));
    }
  }
  if (options.address.empty()) options.address = side_channel_address();
  return {options, all["counters"]};
}

}  // namespace gpuwire::nixl
