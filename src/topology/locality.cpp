#include <algorithm>

#include "base/files.h"
#include "gpuwire/error.h"
#include "memory/gpu.h"
#include "net/net_device.h"
#include "topology/topology.h"

namespace gpuwire {
namespace {

std::string rdma_device_at(const std::string& pci_address) {
  std::error_code absent;
  const std::filesystem::directory_iterator devices(
      "/sys/bus/pci/devices/" + pci_address + "/infiniband", absent);
  return devices == end(devices) ? "" : devices->path().filename().string();
}

}  // namespace

GpuLocality locality_of_gpu(int index) {
  detail::require_gpu(index, "locality_of_gpu");
  return locality_of_gpu(detail::cuda::device_info(index).pci_address);
}

GpuLocality locality_of_gpu(const std::string& pci_address) {
  const auto topology = detail::Topology::load();
  const auto gpu = std::find_if(topology.gpus.begin(), topology.gpus.end(), [&](const auto& each) {
    return each.address == detail::parse_pci_address(pci_address);
  });
  if (gpu == topology.gpus.end()) {
    throw Error(Layer::device, "the PCI bus shows no NVIDIA GPU at " + pci_address,
                "gpuwire doctor lists the GPUs. A container or a sandbox may hide the bus.");
  }
  GpuLocality locality{gpu->numa_node, gpu->cores, {}};
  for (const detail::PciDevice& nic : topology.nics) {
    locality.nics.push_back({nic.address, detail::find_device(nic.address),
                             rdma_device_at(nic.address), distance_between(*gpu, nic)});
  }
  std::stable_sort(locality.nics.begin(), locality.nics.end(),
                   [](const auto& a, const auto& b) { return a.distance < b.distance; });
  return locality;
}

}  // namespace gpuwire
