#include "system/environment.h"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <fstream>

#include "base/diagnostics.h"
#include "base/text.h"
#include "base/thread.h"
#include "gpuwire/version.h"
#include "memory/cuda.h"
#include "reorder/cpu_kernels.h"

namespace gpuwire::detail {
namespace {

std::optional<std::string> cpu_model() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return std::nullopt;
}

/// The first word of the driver's banner that is a dotted number.
std::optional<std::string> driver_version() {
  std::ifstream banner("/proc/driver/nvidia/version");
  for (std::string word; banner >> word;) {
    if (word.find('.') != std::string::npos &&
        word.find_first_not_of("0123456789.") == std::string::npos) {
      return word;
    }
  }
  return std::nullopt;
}

}  // namespace

Environment read_environment(int gpu) {
  Environment environment;
  environment.gpuwire = version();
  if (utsname system{}; uname(&system) == 0) environment.kernel = system.release;
  environment.cpu = cpu_model();
  environment.cores = allowed_cores().size();
  environment.vector_instructions = cpu_kernel_target();
  environment.driver = driver_version();
  Diagnostics ignored;  // A GPU that has failed stays unknown; the result's error says why.
  ignored.guard([&] {
    if (gpu >= gpu_count()) return;
    const cuda::DeviceInfo info = cuda::device_info(gpu);
    environment.gpu = info.name;
    environment.gpu_pci_address = info.pci_address;
    environment.cuda =
        fmt::format("{}.{}", info.runtime_version / 1000, info.runtime_version % 1000 / 10);
  });
  return environment;
}

}  // namespace gpuwire::detail
