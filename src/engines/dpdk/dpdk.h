#pragma once

#include "base/export.h"
#include "engines/common/nic.h"

namespace gpuwire::detail {

/// Whether only DPDK can use it: a virtual device, such as "net_tap0,iface=tap0", or a NIC that is
/// bound to vfio-pci or a UIO driver.
bool is_dpdk_only(const std::string& address);
/// Throws Error unless the module loads. It does not start DPDK.
GPUWIRE_TOOLS_API void require_dpdk();
/// The same, and that `address` is a device that DPDK can have.
GPUWIRE_TOOLS_API void require_dpdk(const std::string& address);

/// Throws Error.
std::unique_ptr<NetworkLink> make_dpdk_link(const PortSpec& spec, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
