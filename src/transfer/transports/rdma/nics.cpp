#include "transfer/transports/rdma/nics.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>

#include <numeric>

#include "base/diagnostics.h"

namespace gpuwire::detail {
namespace {

/// 0 on the NUMA node of the memory's first page, and otherwise 1.
unsigned distance_from_host(const std::byte* memory, const RdmaPort& port) {
  int node = 0;
  if (syscall(SYS_get_mempolicy, &node, nullptr, 0, memory, MPOL_F_NODE | MPOL_F_ADDR) != 0)
    return 1;
  return first_line(port.folder / "device/numa_node") == std::to_string(node) ? 0 : 1;
}

}  // namespace

std::vector<NicChoice> choose_nics(std::span<const unsigned> distances) {
  std::vector<std::uint32_t> order(distances.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::uint32_t index) { return distances[index]; });
  std::vector<NicChoice> chosen;
  for (const std::uint32_t index : order) {
    chosen.push_back({index, distances[index] == distances[order.front()]});
    if (!chosen.back().is_nearest) break;
  }
  return chosen;
}

unsigned distance_from_gpu(const GpuLocality& gpu, const RdmaPort& port) {
  const auto found = std::ranges::find(gpu.nics, port.device, &NearbyNic::rdma_device);
  return static_cast<unsigned>(found != gpu.nics.end() ? found->distance : PcieDistance::sys);
}

RemoteKey::Reach reach_of(const Region& region, const MemoryKey& key) {
  if (!region.on_gpu()) return RemoteKey::host;
  if (!key) return RemoteKey::staged;
  return key.method() == "DMA-BUF" ? RemoteKey::dma_buf : RemoteKey::peermem;
}

void Nics::open() {
  if (!endpoints_.empty()) return;
  const RdmaOptions& rdma = options_.rdma;
  std::vector<std::shared_ptr<const RdmaEndpoint>> opened;
  for (const RdmaChoice& choice :
       choose_rdma_ports(usable_rdma_ports(), rdma.device, rdma.gid_index,
                         resolve_peer(options_.address, 0).host())) {
    opened.push_back(std::make_shared<RdmaEndpoint>(rdma, choice));
  }
  if (opened.size() > NicPair::kMostNics) opened.resize(NicPair::kMostNics);
  endpoints_ = std::move(opened);
}

std::shared_ptr<const RdmaEndpoint>& Nics::find(std::uint32_t index) {
  open();
  if (index >= endpoints_.size()) MessageReader::refuse();
  return endpoints_[index];
}

std::shared_ptr<const RdmaEndpoint> Nics::endpoint(std::uint32_t index) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const RdmaEndpoint>& known = find(index);
  if (known->device.take_events()) changed_.insert(index);
  if (!changed_.contains(index)) return known;
  known = std::make_shared<RdmaEndpoint>(
      known->options,
      choose_rdma_port(usable_rdma_ports(), known->choice.port.name(), known->options.gid_index,
                       resolve_peer(options_.address, 0).host()),
      known->shared_device);
  changed_.erase(index);
  return known;
}

std::string Nics::name_of(std::uint32_t index) {
  const std::scoped_lock lock(mutex_);
  return find(index)->choice.port.name();
}

std::vector<NicChoice> Nics::choose_for(const Region& region) {
  const std::scoped_lock lock(mutex_);
  open();
  if (endpoints_.size() == 1) return {{0, true}};
  // If the topology cannot be read, all NICs count as equally near.
  if (region.on_gpu() && localities_.try_emplace(region.gpu).second)
    Diagnostics().guard([&] { localities_[region.gpu] = locality_of_gpu(region.gpu); });
  std::vector<unsigned> distances;
  distances.reserve(endpoints_.size());
  for (const auto& each : endpoints_) {
    const RdmaPort& port = each->choice.port;
    distances.push_back(region.on_gpu() ? distance_from_gpu(localities_[region.gpu], port)
                                        : distance_from_host(region.data, port));
  }
  return choose_nics(distances);
}

const MemoryKey& Nics::key_of(const Region& region, std::uint32_t index, Order order) {
  const std::scoped_lock lock(mutex_);
  const RdmaEndpoint* const nic = find(index).get();
  if (nic->choice.port.is_software()) order = Order::strict;  // It has no PCIe.
  auto& keys = keys_[region.id];
  if (const auto found = keys.find({index, order}); found != keys.end()) return found->second;
  const std::span memory(region.data, region.size);
  const int access = (region.is_read_only ? int{IBV_ACCESS_REMOTE_READ} : MemoryKey::kEveryAccess) |
                     (order == Order::relaxed ? MemoryKey::kRelaxed : 0);
  MemoryKey key;
  if (!region.on_gpu()) {
    key = MemoryKey(nic->device, memory, access);
  } else if (!options_.rdma.stage_gpu_memory) {
    key = MemoryKey::of_gpu(nic->device, memory, region.gpu, access);
  }
  return keys[{index, order}] = std::move(key);
}

void Nics::deregister(const Region& region) {
  const std::scoped_lock lock(mutex_);
  keys_.erase(region.id);
}

}  // namespace gpuwire::detail
