#pragma once

// The machine's RDMA ports, as sysfs describes them, and the choice among them.

#include "base/export.h"
#include "base/files.h"

namespace gpuwire::detail {

struct GPUWIRE_TOOLS_API Gid {
  std::uint64_t index;
  std::string value;
  std::string type;       ///< "RoCE v2" or "IB/RoCE v1".
  std::string interface;  ///< Empty on InfiniBand.

  std::string to_string() const;
};

struct GPUWIRE_TOOLS_API RdmaPort {
  Path folder;  ///< The device's.
  std::string device;
  std::string port;
  std::string firmware;
  std::string state;       ///< Such as "ACTIVE".
  std::string link_layer;  ///< "Ethernet" or "InfiniBand".
  std::string rate;
  std::vector<Gid> gids;  ///< Those in use.

  std::string name() const { return device + ":" + port; }
  bool is_active() const { return state == "ACTIVE"; }
  /// Soft-RoCE or Soft-iWARP.
  bool is_software() const { return !first_line(folder / "parent").empty(); }
  /// RoCE v2 first, and of those the one with this IP address, or else with any IPv4 address, or
  /// else one that is not link-local.
  const Gid* best_gid(const std::string& address = {}) const;
};

std::vector<RdmaPort> read_device_ports(const Path& folder);
GPUWIRE_TOOLS_API std::vector<RdmaPort> read_rdma_ports(const Path& root = "/");
/// Those of this machine's NICs, as "mlx5_0:1". Software devices are slower than TCP, so they are
/// left out, and used only when asked for.
std::vector<std::string> active_rdma_ports();

struct RdmaChoice {
  RdmaPort port;
  Gid gid;
};

/// `devices` is a name, NAME:PORT, a list of those with commas, "all" or empty. What is left open
/// is chosen, preferring the port that has the IP address `address`. Throws an Error that lists the
/// choices.
std::vector<RdmaChoice> choose_rdma_ports(const std::vector<RdmaPort>& ports,
                                          const std::string& devices,
                                          std::optional<std::uint64_t> gid_index,
                                          const std::string& address);
/// The first of those.
GPUWIRE_TOOLS_API RdmaChoice choose_rdma_port(const std::vector<RdmaPort>& ports,
                                              const std::string& device,
                                              std::optional<std::uint64_t> gid_index,
                                              const std::string& address);

}  // namespace gpuwire::detail
