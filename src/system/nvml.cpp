#include "system/nvml.h"

#include <array>
#include <memory>

#include "base/notes.h"
#include "base/shared_library.h"

namespace gpuwire::detail {

// Not every CUDA toolkit has NVML's header. These calls return 0 on success, and fill in structs of
// plain integers: utilisation starts with the GPU's, and both kinds of memory with the total.
GpuStatus read_gpu_status(const std::string& pci_address) {
  GpuStatus status;
  Notes ignored;
  ignored.guard([&] {
    const SharedLibrary nvml("libnvidia-ml.so.1", "the NVIDIA driver");
    const auto shut_down = nvml.find<int()>("nvmlShutdown");
    if (nvml.find<int()>("nvmlInit_v2")() != 0) return;
    const auto end = [shut_down](GpuStatus*) { shut_down(); };
    const std::unique_ptr<GpuStatus, decltype(end)> started(&status, end);
    void* gpu = nullptr;
    if (nvml.find<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2")(pci_address.c_str(),
                                                                                &gpu) != 0) {
      return;
    }
    const auto ask = [&](const char* name, auto& values) {
      return nvml.find<int(void*, void*)>(name)(gpu, values.data()) == 0;
    };
    std::array<unsigned, 2> rates{};
    std::array<std::uint64_t, 3> sizes{};
    if (ask("nvmlDeviceGetUtilizationRates", rates)) status.busy_percent = rates[0];
    if (ask("nvmlDeviceGetMemoryInfo", sizes)) status.memory_bytes = sizes[0];
    if (ask("nvmlDeviceGetBAR1MemoryInfo", sizes)) status.bar1_bytes = sizes[0];
  });
  return status;
}

}  // namespace gpuwire::detail
