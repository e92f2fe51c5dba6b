#include "measure/preflight.h"

#include "base/diagnostics.h"
#include "memory/cuda.h"

namespace gpuwire::detail {

void preflight(Report& report, const HardwareInUse& pairing, const Path& root,
               const Topology& topology) {
  const std::string nic = pairing.interface.empty() ? "" : pci_address_of(root, pairing.interface);
  Topology used = topology;
  std::erase_if(used.gpus, [&](auto& gpu) { return gpu.address != pairing.gpu_pci_address; });
  std::erase_if(used.nics, [&](auto& other) { return other.address != nic; });
  Findings findings;
  check_pci(root, used, findings);
  check_cpu(root, findings);
  for (const Finding& finding : findings) {
    const bool is_for_nics =
        finding.check == "iommu" || finding.check == "bar1" || finding.check == "gpudirect";
    if (finding.grade != Finding::Grade::warning ||
        (is_for_nics && (used.nics.empty() || used.gpus.empty())))
      continue;
    report.warn(finding.check + (finding.subject.empty() ? "" : " of " + finding.subject) + ": " +
                finding.detail + ". " + finding.fix);
  }

  if (pairing.interface.empty()) return;
  const Path folder = root / "sys/class/net" / pairing.interface;
  report.environment.emplace_back("nic", pairing.interface);
  report.environment.emplace_back("mtu", or_null(number_in(folder / "mtu")));
  for (const std::string& device : names_in(folder / "device/infiniband")) {
    const std::string firmware = first_line(folder / "device/infiniband" / device / "fw_ver");
    if (!firmware.empty()) report.environment.emplace_back("nic_firmware", firmware);
  }
  if (!used.gpus.empty() && !used.nics.empty())
    report.environment.emplace_back("pcie_path",
                                    name_of(distance_between(used.gpus[0], used.nics[0])));
}

void preflight(Report& report, std::optional<int> gpu, const std::string& interface) {
  Topology topology;
  Diagnostics ignored;  // Without one, the pairing stays unknown.
  if (gpu || !interface.empty()) ignored.guard([&] { topology = Topology::load(); });
  preflight(report, {gpu ? cuda::device_info(*gpu).pci_address : "", interface}, "/", topology);
}

}  // namespace gpuwire::detail
