#pragma once

#include "engines/common/nic.h"
#include "engines/dpdk/port.h"

namespace gpuwire::detail {

/// `address` with each of the driver's arguments in `wanted` whose key it does not have.
std::string merge_devargs(const std::string& address, const std::vector<std::string>& wanted);

/// The rate of a ConnectX's clock in ticks per nanosecond, as verbs reports it; 0 for another
/// device.
double clock_rate_by_verbs(const std::string& address);

/// Loads the module, starts DPDK if need be, and probes the device. Throws Error.
std::unique_ptr<DpdkPort> open_dpdk_port(const PortSpec& spec, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
