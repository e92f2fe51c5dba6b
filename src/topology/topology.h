#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/export.h"
#include "gpuwire/topology.h"

namespace gpuwire::detail {

GPUWIRE_TOOLS_API std::string name_of(PcieDistance distance);
GPUWIRE_TOOLS_API std::string meaning_of(PcieDistance distance);

struct PciDevice {
  std::string address;
  std::string model;  ///< Its vendor and device ids if the name is unknown.
  std::optional<unsigned> numa_node;
  /// The bridges above it, as hwloc numbers them, from the host bridge down.
  std::vector<std::uint64_t> bridges;
  std::vector<int> cores{};  ///< Those nearest to it.
};

GPUWIRE_TOOLS_API PcieDistance distance_between(const PciDevice& a, const PciDevice& b);

struct GPUWIRE_TOOLS_API Topology {
  /// Of this machine, or from a file written by `lstopo --of xml`. Throws Error.
  static Topology load(const std::string& xml_file = {});

  std::vector<PciDevice> gpus;  ///< NVIDIA's.
  std::vector<PciDevice> nics;
};

}  // namespace gpuwire::detail
