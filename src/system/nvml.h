#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gpuwire::detail {

/// What the driver's management library says of a GPU. What it will not say is empty.
struct GpuStatus {
  std::optional<unsigned> busy_percent;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<std::uint64_t> bar1_bytes;
};

GpuStatus read_gpu_status(const std::string& pci_address);

}  // namespace gpuwire::detail
