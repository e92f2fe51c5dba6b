#pragma once

#include "measure/report.h"
#include "system/checks.h"

namespace gpuwire::detail {

/// The hardware that a benchmark is about to use. What it does not use is empty.
struct HardwareInUse {
  std::string gpu_pci_address;
  std::string interface;
};

/// Runs those of doctor's checks that bear on the pairing, warns of what they find, and records it.
void preflight(Report& report, const HardwareInUse& pairing, const Path& root,
               const Topology& topology);
/// The same for this machine.
void preflight(Report& report, std::optional<int> gpu, const std::string& interface = {});

}  // namespace gpuwire::detail
