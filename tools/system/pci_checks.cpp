#include <fmt/core.h>

#include <cstdio>

#include "system/checks.h"

namespace gpuwire::detail {
namespace {

using enum Finding::Grade;

Path folder_of(const Path& root, const PciDevice& device) {
  return root / "sys/bus/pci/devices" / device.address;
}

/// With the names that the kernel gives its ports.
std::string label_of(const Path& root, const PciDevice& device) {
  std::vector<std::string> names = names_in(folder_of(root, device) / "infiniband");
  for (const std::string& name : names_in(folder_of(root, device) / "net")) names.push_back(name);
  return device.address + (names.empty() ? "" : " (" + join(names) + ")");
}

void check_link(const Path& folder, const std::string& subject, bool is_gpu, Findings& findings) {
  const auto speed = [&](const char* file) {
    return parse_real(split(first_line(folder / file), ' ').front());
  };
  const auto width = number_in(folder / "current_link_width");
  const auto full_width = number_in(folder / "max_link_width");
  const auto rate = speed("current_link_speed");
  const auto full_rate = speed("max_link_speed");
  if (!width || !full_width || !rate || !full_rate) {
    return findings.add("link", subject, "its speed and width are hidden", false, note,
                        "In a virtual machine, look at them on the host.");
  }
  // An idle GPU slows its link to save power.
  const bool may_be_idle = is_gpu && width == full_width;
  findings.add(
      "link", subject,
      fmt::format("{:g} GT/s x{}, of {:g} GT/s x{}", *rate, *width, *full_rate, *full_width),
      width == full_width && rate == full_rate, may_be_idle ? note : warning,
      may_be_idle ? "Look again under load. If it stays slow, the slot is the limit."
                  : "Move the card to a slot of its own speed and width, or reseat it.");
}

void check_iommu(const Path& folder, const std::string& subject, Findings& findings) {
  const std::string type = first_line(folder / "iommu_group/type");
  const bool translates = type.starts_with("DMA");
  findings.add("iommu", subject,
               translates     ? "it translates addresses, which can slow or break GPUDirect"
               : type.empty() ? "off"
                              : type,
               !translates, warning,
               "Boot with iommu=pt, and turn ACS off on the switches between.");
}

void check_bar1(const Path& folder, const std::string& subject, Findings& findings) {
  constexpr std::uint64_t kSmall = std::uint64_t{1} << 30;
  // A line for each BAR: its first address, its last, and flags. BAR1 follows a 32-bit BAR0, or
  // the two lines of a 64-bit one.
  std::ifstream bars(folder / "resource");
  std::string first;
  std::string last;
  std::string flags;
  bars >> first >> last >> flags;
  std::uint64_t bytes = 0;
  for (int line = 0; line < 2 && bytes <= 1 && bars >> first >> last >> flags; ++line)
    bytes = parse_unsigned(last).value_or(0) - parse_unsigned(first).value_or(0) + 1;
  if (bytes <= 1) return;
  findings.add(
      "bar1", subject, fmt::format("{} MiB of its memory can be mapped for a NIC", bytes >> 20),
      bytes >= kSmall, warning, "Turn on Resizable BAR and Above 4G Decoding in the firmware.");
}

void check_gpudirect(const Path& root, Findings& findings) {
  std::error_code absent;
  std::vector<std::string> ways;
  unsigned major = 0;
  unsigned minor = 0;
  std::sscanf(first_line(root / "proc/sys/kernel/osrelease").c_str(), "%u.%u", &major, &minor);
  if (first_line(root / "proc/driver/nvidia/version").find("Open Kernel Module") !=
          std::string::npos &&
      std::pair(major, minor) >= std::pair(5U, 12U)) {
    ways.emplace_back("the driver and kernel have DMA-BUF");
  }
  if (std::filesystem::exists(root / "sys/module/nvidia_peermem", absent)) {
    ways.emplace_back("nvidia_peermem is loaded");
  } else if (!ways.empty()) {
    ways.emplace_back("the dpdk engine cannot use that, and needs: modprobe nvidia_peermem");
  }
  findings.add("gpudirect", "",
               ways.empty() ? "neither DMA-BUF nor nvidia_peermem" : join(ways, "; "),
               !ways.empty(), names_in(root / "sys/class/infiniband").empty() ? note : warning,
               "For RDMA into GPU memory, use NVIDIA's open kernel module on Linux 5.12 or later, "
               "or run: modprobe nvidia_peermem");
}

void check_pairs(const Path& root, const PciDevice& gpu, std::vector<PciDevice> nics,
                 Findings& findings) {
  std::stable_sort(nics.begin(), nics.end(), [&](const PciDevice& a, const PciDevice& b) {
    return distance_between(gpu, a) < distance_between(gpu, b);
  });
  for (const PciDevice& nic : nics) {
    const PcieDistance distance = distance_between(gpu, nic);
    const bool has_better = distance > distance_between(gpu, nics.front());
    findings.add("path", gpu.address + " and " + label_of(root, nic),
                 name_of(distance) + ": through " + meaning_of(distance),
                 distance <= PcieDistance::pxb,
                 distance == PcieDistance::sys && !has_better ? warning : note,
                 has_better ? "Use " + label_of(root, nics.front()) + " with this GPU."
                            : "For full speed, put the GPU and a NIC under one PCIe switch.");
  }
}

}  // namespace

void check_pci(const Path& root, const Topology& topology, Findings& findings) {
  for (const bool is_gpu : {true, false}) {
    const char* const kind = is_gpu ? "gpu" : "nic";
    const auto& devices = is_gpu ? topology.gpus : topology.nics;
    if (devices.empty()) {
      findings.add(kind, "", "none on the PCI bus", false, note,
                   is_gpu ? "Use host memory and the CPU; with a config, --portable does."
                          : "Use loopback. Its figures say nothing about a NIC.");
    }
    for (const PciDevice& device : devices) {
      const std::string subject = label_of(root, device);
      findings.add(kind, subject,
                   device.model +
                       (device.numa_node ? fmt::format(", NUMA node {}", *device.numa_node) : ""));
      check_link(folder_of(root, device), subject, is_gpu, findings);
      check_iommu(folder_of(root, device), subject, findings);
      if (is_gpu) check_bar1(folder_of(root, device), subject, findings);
    }
  }
  for (const PciDevice& gpu : topology.gpus) check_pairs(root, gpu, topology.nics, findings);
  if (!topology.gpus.empty()) check_gpudirect(root, findings);
}

}  // namespace gpuwire::detail
