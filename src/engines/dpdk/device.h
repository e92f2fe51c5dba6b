#pragma once

#include "engines/common/nic.h"
#include "engines/dpdk/port.h"

namespace gpuwire::detail {

/// Loads the module, starts DPDK if need be, and probes the device. Throws Error.
std::unique_ptr<DpdkPort> open_dpdk_port(const PortSpec& spec, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
