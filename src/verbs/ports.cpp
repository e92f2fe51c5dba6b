#include "verbs/ports.h"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <cstring>

#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

/// A RoCE GID is an IPv6 address, or an IPv4 one mapped into that.
bool has_address(const Gid& gid, const std::string& address) {
  in6_addr own{};
  in6_addr other{};
  return inet_pton(AF_INET6, gid.value.c_str(), &own) == 1 &&
         (inet_pton(AF_INET6, address.c_str(), &other) == 1 ||
          inet_pton(AF_INET6, ("::ffff:" + address).c_str(), &other) == 1) &&
         std::memcmp(&own, &other, sizeof own) == 0;
}

auto rank_of(const Gid& gid, const std::string& address) {
  return std::tuple(gid.type == "RoCE v2", has_address(gid, address),
                    gid.value.starts_with("0000:0000:0000:0000:0000:ffff"),
                    !gid.value.starts_with("fe80:"));
}

RdmaChoice choose_one(const std::vector<RdmaPort>& ports, const std::string& device,
                      std::optional<std::uint64_t> gid_index, const std::string& address) {
  const RdmaPort* best = nullptr;
  const auto rank = [&](const RdmaPort& port) {
    const Gid* const gid = port.best_gid(address);
    return std::pair(gid != nullptr && has_address(*gid, address), port.is_active());
  };
  std::vector<std::string> names;
  for (const RdmaPort& port : ports) {
    names.push_back(port.name());
    if (!device.empty() && device != port.device && device != port.name()) continue;
    if (best == nullptr || rank(port) > rank(*best)) best = &port;
  }
  if (best == nullptr) {
    throw Error(Layer::device, std::string(trim("there is no RDMA device " + device)),
                names.empty() ? "Load the NIC's RDMA driver, such as mlx5_ib, or use tcp."
                              : "Use one of: " + join(names) + ".");
  }
  if (!best->is_active()) {
    throw Error(Layer::device, fmt::format("the RDMA port {} is {}", best->name(), best->state),
                "Check the cable, that its interface is up, and on InfiniBand the subnet manager.");
  }

  std::vector<std::string> gids;
  for (const Gid& gid : best->gids) {
    if (gid_index ? gid.index == *gid_index : &gid == best->best_gid(address)) return {*best, gid};
    gids.push_back(gid.to_string());
  }
  throw Error(
      Layer::device,
      fmt::format("{} has no GID{}", best->name(), gid_index ? fmt::format(" {}", *gid_index) : ""),
      gids.empty() ? "Give its network interface an IP address."
                   : "Use one of: " + join(gids, "; ") + ".");
}

}  // namespace

std::string Gid::to_string() const {
  return fmt::format("{} ({}, {}{}{})", index, type, value, interface.empty() ? "" : ", ",
                     interface);
}

const Gid* RdmaPort::best_gid(const std::string& address) const {
  const auto best = std::max_element(gids.begin(), gids.end(), [&](const Gid& a, const Gid& b) {
    return rank_of(a, address) < rank_of(b, address);
  });
  return best == gids.end() ? nullptr : &*best;
}

std::vector<RdmaPort> read_device_ports(const Path& folder) {
  std::vector<RdmaPort> ports;
  for (const std::string& number : names_in(folder / "ports")) {
    const Path own = folder / "ports" / number;
    const std::string state = first_line(own / "state");
    RdmaPort& port = ports.emplace_back(RdmaPort{.folder = folder,
                                                 .device = folder.filename(),
                                                 .port = number,
                                                 .firmware = first_line(folder / "fw_ver"),
                                                 .state = state.substr(state.find(' ') + 1),
                                                 .link_layer = first_line(own / "link_layer"),
                                                 .rate = first_line(own / "rate")});
    for (const std::string& index : names_in(own / "gids")) {
      const std::string value = first_line(own / "gids" / index);
      // An unused entry is all zeros, but for a link-local prefix on InfiniBand.
      if (value.empty() || value.ends_with("0000:0000:0000:0000")) continue;
      port.gids.push_back({parse_unsigned(index).value_or(0), value,
                           first_line(own / "gid_attrs/types" / index),
                           first_line(own / "gid_attrs/ndevs" / index)});
    }
  }
  return ports;
}

std::vector<RdmaPort> read_rdma_ports(const Path& root) {
  std::vector<RdmaPort> ports;
  const Path devices = root / "sys/class/infiniband";
  for (const std::string& device : names_in(devices)) {
    for (RdmaPort& port : read_device_ports(devices / device)) ports.push_back(std::move(port));
  }
  return ports;
}

std::vector<std::string> active_rdma_ports() {
  std::vector<std::string> names;
  for (const RdmaPort& port : read_rdma_ports()) {
    if (port.is_active() && !port.is_software()) names.push_back(port.name());
  }
  return names;
}

std::vector<RdmaChoice> choose_rdma_ports(const std::vector<RdmaPort>& ports,
                                          const std::string& devices,
                                          std::optional<std::uint64_t> gid_index,
                                          const std::string& address) {
  std::vector<std::string> names;
  if (devices == "all") {
    for (const RdmaPort& port : ports) {
      if (port.is_active() && !port.gids.empty()) names.push_back(port.name());
    }
  } else {
    for (const auto& name : split(devices, ',')) names.emplace_back(trim(name));
  }
  if (names.empty()) names.emplace_back();
  std::vector<RdmaChoice> chosen;
  chosen.reserve(names.size());
  for (const std::string& name : names)
    chosen.push_back(choose_one(ports, name, gid_index, address));
  return chosen;
}

RdmaChoice choose_rdma_port(const std::vector<RdmaPort>& ports, const std::string& device,
                            std::optional<std::uint64_t> gid_index, const std::string& address) {
  return choose_rdma_ports(ports, device, gid_index, address).front();
}

}  // namespace gpuwire::detail
