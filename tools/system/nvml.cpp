#include "system/nvml.h"

#include <array>

#include "base/diagnostics.h"
#include "base/shared_library.h"

namespace gpuwire::detail {

// Not every CUDA toolkit has NVML's header. Its calls return 0 on success.
std::optional<unsigned> gpu_busy_percent(const std::string& pci_address) {
  std::optional<unsigned> percent;
  Diagnostics ignored;
  ignored.guard([&] {
    const SharedLibrary nvml("libnvidia-ml.so.1", "the NVIDIA driver");
    const auto find = nvml.find<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2");
    const auto ask = nvml.find<int(void*, unsigned*)>("nvmlDeviceGetUtilizationRates");
    const auto shut_down = nvml.find<int()>("nvmlShutdown");
    if (nvml.find<int()>("nvmlInit_v2")() != 0) return;
    void* gpu = nullptr;
    std::array<unsigned, 2> rates{};  // Of kernels, and of memory.
    if (find(pci_address.c_str(), &gpu) == 0 && ask(gpu, rates.data()) == 0) percent = rates[0];
    shut_down();
  });
  return percent;
}

}  // namespace gpuwire::detail
