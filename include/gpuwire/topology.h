#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpuwire/export.h"

namespace gpuwire {

/// How far apart two PCI devices are, nearest first, as `nvidia-smi topo` names it.
enum class PcieDistance { pix, pxb, phb, node, sys };

/// A NIC, and how far it is from a GPU.
struct NearbyNic {
  std::string pci_address;
  std::string interface;    ///< Such as "enp23s0f0"; empty if the kernel has none for it.
  std::string rdma_device;  ///< Such as "mlx5_0"; empty if it is no RDMA device.
  PcieDistance distance = PcieDistance::sys;
};

/// The parts of the machine that are nearest a GPU.
struct GpuLocality {
  std::optional<unsigned> numa_node;
  std::vector<int> cores;       ///< Those nearest the GPU, as `cpu_core` numbers them.
  std::vector<NearbyNic> nics;  ///< All of the machine's, nearest first.
};

/// What is near the GPU with that CUDA index. Throws Error if it is absent.
GPUWIRE_API GpuLocality locality_of_gpu(int index);
/// What is near the GPU at that PCI address. Throws Error if it is absent.
GPUWIRE_API GpuLocality locality_of_gpu(const std::string& pci_address);

}  // namespace gpuwire
