#pragma once

#include "base/export.h"
#include "engines/common/nic.h"

namespace gpuwire::detail {

/// Throws Error unless this build, this machine and this process can use AF_XDP. Loads no program.
GPUWIRE_TOOLS_API void require_af_xdp();

/// Ethernet frames through a socket on each of a network interface's queues. Throws Error.
std::unique_ptr<NetworkLink> make_xdp_link(const PortSpec& spec, Diagnostics& diagnostics);

}  // namespace gpuwire::detail
