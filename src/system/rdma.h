#pragma once

#include "system/files.h"

namespace gpuwire::detail {

struct Gid {
  std::uint64_t index;
  std::string value;
  std::string type;       ///< "RoCE v2" or "IB/RoCE v1".
  std::string interface;  ///< Empty on InfiniBand.

  std::string to_string() const;
};

struct RdmaPort {
  std::string device;
  std::string port;
  std::string firmware;
  std::string state;       ///< Such as "ACTIVE".
  std::string link_layer;  ///< "Ethernet" or "InfiniBand".
  std::string rate;
  std::vector<Gid> gids;  ///< Those in use.

  /// RoCE v2 first, and of those one with an IPv4 address.
  const Gid* best_gid() const;
};

std::vector<RdmaPort> read_rdma_ports(const Path& root = "/");

/// Throws an Error that lists the choices, unless these are empty or name a device and a GID of it.
void require_rdma_choice(const std::vector<RdmaPort>& ports, const std::string& device,
                         const std::string& gid_index);

}  // namespace gpuwire::detail
