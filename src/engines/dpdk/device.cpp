// From a config's address to an open port.

#include "engines/dpdk/device.h"

#include <mutex>

#include "base/files.h"
#include "base/shared_library.h"
#include "base/thread.h"
#include "engines/dpdk/dpdk.h"
#include "engines/ibverbs/raw_link.h"
#include "gpuwire/version.h"
#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

/// Beside the library, inside the Python package, or where the command's installation has it.
Path find_module() {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&find_module), &self);
  std::error_code absent;
  for (const Path& folder : {Path(self.dli_fname).parent_path() / "gpuwire",
                             Path(self.dli_fname).parent_path() / "lib/gpuwire",
                             std::filesystem::read_symlink("/proc/self/exe", absent).parent_path() /
                                 GPUWIRE_MODULES_FROM_BIN}) {
    if (folder.is_absolute() && std::filesystem::exists(folder / "dpdk.so", absent))
      return folder / "dpdk.so";
  }
  throw Error(Layer::build, "this build has no dpdk engine",
              "Install DPDK 22.11 or later (libdpdk-dev), and build gpuwire again.");
}

const DpdkModule& load_module() {
  const Path file = find_module();
  const SharedLibrary library(file.c_str(), "the release of DPDK that gpuwire was built with");
  const DpdkModule& loaded = *library.find<const DpdkModule*()>("gpuwire_dpdk_module")();
  if (loaded.version == version()) return loaded;
  throw Error(Layer::version, fmt::format("{} is from gpuwire {}", file.string(), loaded.version),
              "Install gpuwire again.");
}

/// The part before any arguments for the driver.
std::string device_of(const std::string& address) {
  return address.substr(0, address.find(','));
}

/// Its folder in sysfs; empty unless it is a PCI device.
Path pci_folder_of(const std::string& address) {
  const std::string device = device_of(address);
  const auto pci = parse_pci_address(device);
  std::error_code absent;
  const Path folder =
      std::filesystem::canonical(pci ? Path("/sys/bus/pci/devices") / *pci
                                     : Path("/sys/class/net") / find_device(device) / "device",
                                 absent);
  return parse_pci_address(folder.filename().string()) ? folder : Path();
}

std::string driver_of(const Path& folder) {
  std::error_code absent;
  return folder.empty() ? "" : std::filesystem::read_symlink(folder / "driver", absent).filename();
}

std::vector<std::string> eal_arguments(Diagnostics& diagnostics) {
  // No device is probed unasked, and nothing is left in /run or on hugetlbfs.
  std::vector<std::string> arguments{"gpuwire", "--allow=0000:00:00.0", "--no-telemetry",
                                     "--log-level=warning",
                                     fmt::format("--lcores=0@{}", allowed_cores().front())};
  std::uint64_t huge_pages = 0;
  const Path sizes = "/sys/kernel/mm/hugepages";
  for (const std::string& size : names_in(sizes))
    huge_pages += number_in(sizes / size / "free_hugepages").value_or(0);
  if (huge_pages != 0) {
    arguments.emplace_back("--in-memory");
  } else {
    diagnostics.warn("no huge pages are free (vm.nr_hugepages); DPDK uses ordinary pages");
    arguments.insert(arguments.end(), {"--no-shconf", "--no-huge", "-m", "1024"});
  }
  const char* const more = std::getenv("GPUWIRE_DPDK_ARGS");
  for (const std::string_view word : split(more != nullptr ? more : "", ' ')) {
    if (!word.empty()) arguments.emplace_back(word);
  }
  return arguments;
}

/// Best first.
std::vector<std::string> devargs_for(const PortSpec& spec) {
  const Path folder = pci_folder_of(spec.address);
  if (folder.empty()) return {spec.address};
  const std::string own = spec.address.substr(device_of(spec.address).size());
  std::string plain = folder.filename().string() + own;
  if (driver_of(folder) != "mlx5_core") return {plain};
  // That driver would have the CPU copy short payloads, even from a GPU.
  if (spec.sends_from_gpu) plain = merge_devargs(plain, {"txq_inline_max=0", "txq_inline_mpw=0"});
  if (spec.schedules) return {merge_devargs(plain, {"tx_pp=500"}), plain};
  return {plain};
}

}  // namespace

std::string merge_devargs(const std::string& address, const std::vector<std::string>& wanted) {
  std::string merged = address;
  for (const std::string& argument : wanted) {
    if (address.find("," + argument.substr(0, argument.find('=') + 1)) == std::string::npos)
      merged += "," + argument;
  }
  return merged;
}

double clock_rate_by_verbs(const std::string& address) {
  double kilohertz = 0;
  Diagnostics().guard([&] {
    const RdmaDevice device(find_raw_port(device_of(address)).port);
    kilohertz = static_cast<double>(device.limits.hca_core_clock);
  });
  return kilohertz * 1e-6;
}

bool is_dpdk_only(const std::string& address) {
  const std::string driver = driver_of(pci_folder_of(address));
  return (address.starts_with("net_") && find_device(address).empty()) || driver == "vfio-pci" ||
         driver == "igb_uio" || driver == "uio_pci_generic";
}

void require_dpdk() {
  load_module();
}

void require_dpdk(const std::string& address) {
  require_dpdk();
  // These drivers share their NIC with the kernel.
  const std::string driver = driver_of(pci_folder_of(address));
  if (is_dpdk_only(address) || driver == "mlx5_core" || driver == "mlx4_core") return;
  throw Error(Layer::device, address + " is not a device that DPDK can have",
              "Bind the NIC to vfio-pci with dpdk-devbind.py, and give its PCIe address.");
}

std::unique_ptr<DpdkPort> open_dpdk_port(const PortSpec& spec, Diagnostics& diagnostics) {
  const DpdkModule& loaded = load_module();
  static std::once_flag started;
  static Diagnostics outcome;
  std::call_once(started, [&] {
    // It pins the thread that starts it.
    start_thread("gw-dpdk", {},
                 [&] { outcome.guard([&] { loaded.start(eal_arguments(outcome)); }); });
  });
  if (const auto error = outcome.error()) throw Error(*error);
  for (const std::string& warning : outcome.warnings()) diagnostics.warn(warning);
  return loaded.open(devargs_for(spec));
}

}  // namespace gpuwire::detail
