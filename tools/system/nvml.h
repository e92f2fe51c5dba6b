#pragma once

#include <optional>
#include <string>

namespace gpuwire::detail {

/// The share of the last moment in which the GPU ran a kernel. Empty if the driver will not say.
std::optional<unsigned> gpu_busy_percent(const std::string& pci_address);

}  // namespace gpuwire::detail
