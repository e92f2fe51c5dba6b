#pragma once

#include "bench/pair.h"

namespace gpuwire::detail {

/// Records the transport, and for one that uses the network, the NIC. Warns of a software device.
void describe_path(const Pair& pair, const std::string& transport, Report& report);

}  // namespace gpuwire::detail
