#include "system/rdma.h"

#include <fmt/core.h>

#include "gpuwire/error.h"

namespace gpuwire::detail {

std::string Gid::to_string() const {
  return fmt::format("{} ({}, {}{}{})", index, type, value, interface.empty() ? "" : ", ",
                     interface);
}

const Gid* RdmaPort::best_gid() const {
  const auto merit = [](const Gid& gid) {
    return (gid.type == "RoCE v2" ? 2 : 0) +
           (gid.value.starts_with("0000:0000:0000:0000:0000:ffff") ? 1 : 0);
  };
  const auto best = std::max_element(
      gids.begin(), gids.end(), [&](const Gid& a, const Gid& b) { return merit(a) < merit(b); });
  return best == gids.end() ? nullptr : &*best;
}

std::vector<RdmaPort> read_rdma_ports(const Path& root) {
  std::vector<RdmaPort> ports;
  const Path devices = root / "sys/class/infiniband";
  for (const std::string& device : names_in(devices)) {
    for (const std::string& number : names_in(devices / device / "ports")) {
      const Path folder = devices / device / "ports" / number;
      const std::string state = first_line(folder / "state");
      RdmaPort& port = ports.emplace_back(RdmaPort{device,
                                                   number,
                                                   first_line(devices / device / "fw_ver"),
                                                   state.substr(state.find(' ') + 1),
                                                   first_line(folder / "link_layer"),
                                                   first_line(folder / "rate"),
                                                   {}});
      for (const std::string& index : names_in(folder / "gids")) {
        const std::string value = first_line(folder / "gids" / index);
        // An unused entry is all zeros, but for a link-local prefix on InfiniBand.
        if (value.empty() || value.ends_with("0000:0000:0000:0000")) continue;
        port.gids.push_back({parse_unsigned(index).value_or(0), value,
                             first_line(folder / "gid_attrs/types" / index),
                             first_line(folder / "gid_attrs/ndevs" / index)});
      }
    }
  }
  return ports;
}

void require_rdma_choice(const std::vector<RdmaPort>& ports, const std::string& device,
                         const std::string& gid_index) {
  const auto index = parse_unsigned(gid_index);
  std::vector<std::string> devices;
  std::vector<std::string> gids;
  bool has_gid = false;
  for (const RdmaPort& port : ports) {
    if (devices.empty() || devices.back() != port.device) devices.push_back(port.device);
    if (!device.empty() && port.device != device) continue;
    for (const Gid& gid : port.gids) {
      gids.push_back(port.device + ": " + gid.to_string());
      has_gid |= gid.index == index;
    }
  }
  const auto choices = [](const std::vector<std::string>& valid, const char* what) {
    return valid.empty() ? fmt::format("There is no {} to choose; leave the flag out.", what)
                         : "Use one of: " + join(valid, "; ") + ".";
  };
  if (!gid_index.empty() && !index) {
    throw Error(Layer::config, "--gid-index: '" + gid_index + "' is not a number",
                choices(gids, "GID"));
  }
  if (!device.empty() && std::count(devices.begin(), devices.end(), device) == 0)
    throw Error(Layer::device, "there is no RDMA device " + device,
                choices(devices, "RDMA device"));
  if (index && !has_gid)
    throw Error(Layer::device, "there is no GID " + gid_index, choices(gids, "GID"));
}

}  // namespace gpuwire::detail
