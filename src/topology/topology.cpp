#include "topology/topology.h"

#include <fmt/core.h>
#include <hwloc.h>

#include <algorithm>
#include <array>
#include <memory>

#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kNetworkClass = 0x02;
constexpr unsigned kDisplayClass = 0x03;
constexpr unsigned kOldInfiniBandClass = 0x0c06;

PciDevice describe(hwloc_topology_t topology, hwloc_obj_t object) {
  const auto& pci = object->attr->pcidev;
  const char* const name = hwloc_obj_get_info_by_name(object, "PCIDevice");
  PciDevice device{
      fmt::format("{:04x}:{:02x}:{:02x}.{}", pci.domain, pci.bus, pci.dev, unsigned{pci.func}),
      name != nullptr ? name : fmt::format("{:04x}:{:04x}", pci.vendor_id, pci.device_id),
      {},
      {}};
  const hwloc_obj* const ancestor = hwloc_get_non_io_ancestor_obj(topology, object);
  for (int core = -1; (core = hwloc_bitmap_next(ancestor->cpuset, core)) != -1;)
    device.cores.push_back(core);
  const hwloc_const_nodeset_t nodes = ancestor->nodeset;
  if (hwloc_bitmap_weight(nodes) == 1) device.numa_node = hwloc_bitmap_first(nodes);
  for (hwloc_obj_t above = object->parent; above->type == HWLOC_OBJ_BRIDGE; above = above->parent)
    device.bridges.insert(device.bridges.begin(), above->gp_index);
  return device;
}

}  // namespace

std::string name_of(PcieDistance distance) {
  return std::array{"PIX", "PXB", "PHB", "NODE", "SYS"}.at(static_cast<std::size_t>(distance));
}

std::string meaning_of(PcieDistance distance) {
  return std::array{"at most one PCIe switch", "several PCIe switches",
                    "one of the CPU's host bridges", "two host bridges of one NUMA node",
                    "the link between NUMA nodes"}
      .at(static_cast<std::size_t>(distance));
}

PcieDistance distance_between(const PciDevice& a, const PciDevice& b) {
  const auto shared = static_cast<std::size_t>(
      std::mismatch(a.bridges.begin(), a.bridges.end(), b.bridges.begin(), b.bridges.end()).first -
      a.bridges.begin());
  if (shared == 0) {
    const bool apart = a.numa_node && b.numa_node && a.numa_node != b.numa_node;
    return apart ? PcieDistance::sys : PcieDistance::node;
  }
  if (shared == 1) return PcieDistance::phb;
  // A switch is two bridges: the shared upstream port, and a downstream port for each device.
  return std::max(a.bridges.size(), b.bridges.size()) - shared <= 1 ? PcieDistance::pix
                                                                    : PcieDistance::pxb;
}

Topology Topology::load(const std::string& xml_file) {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw std::bad_alloc();
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(handle,
                                                                          hwloc_topology_destroy);
  hwloc_topology_set_type_filter(handle, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(handle, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // A job that is confined to one node still has to know where the other's devices are.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (xml_file.empty()) {
    if (hwloc_topology_load(handle) != 0)
      throw Error(Layer::system, "cannot read this machine's topology",
                  "Check that /sys is mounted.");
  } else if (hwloc_topology_set_xml(handle, xml_file.c_str()) != 0 ||
             hwloc_topology_load(handle) != 0) {
    throw Error(Layer::input, "cannot read a topology from " + xml_file,
                "Write one with: lstopo --whole-io --of xml FILE");
  }
  Topology topology;
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_pcidev(handle, object)) != nullptr;) {
    const auto& pci = object->attr->pcidev;
    if (pci.class_id >> 8 == kDisplayClass && pci.vendor_id == kNvidia)
      topology.gpus.push_back(describe(handle, object));
    if (pci.class_id >> 8 == kNetworkClass || pci.class_id == kOldInfiniBandClass)
      topology.nics.push_back(describe(handle, object));
  }
  return topology;
}

}  // namespace gpuwire::detail
