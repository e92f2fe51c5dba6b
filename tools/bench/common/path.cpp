#include "bench/common/path.h"

#include "bench/common/baselines.h"
#include "measure/preflight.h"
#include "net/net_device.h"
#include "peer/handshake.h"
#include "verbs/device.h"

namespace gpuwire::detail {
namespace {

void describe_rdma(const Pair& pair, const RdmaOptions& rdma, std::optional<int> gpu,
                   Report& report) {
  const auto [port, gid] =
      choose_rdma_port(usable_rdma_ports(), rdma.device, rdma.gid_index, pair.address());
  const std::vector<std::string> interfaces = names_in(port.folder / "device/net");
  preflight(report, gpu,
            gid.interface.empty() && !interfaces.empty() ? interfaces.front() : gid.interface);
  report.environment.insert(report.environment.end(),
                            {{"nic", port.name()},
                             {"nic_firmware", port.firmware.empty() ? Cell() : Cell(port.firmware)},
                             {"mtu", std::uint64_t{128} << RdmaDevice(port).link.active_mtu},
                             {"gid_index", gid.index}});
  if (port.is_software()) {
    report.warn(port.device + " is a software device, not a NIC");
  } else if (pair.is_one_host()) {
    report.warn("both sides are on one host, so the data may never leave the NIC");
  }
}

}  // namespace

void require_rdma(const RdmaOptions& rdma) {
  // Without a device's name, which GIDs there are depends on an address that is not known yet.
  choose_rdma_port(usable_rdma_ports(), rdma.device,
                   rdma.device.empty() ? std::nullopt : rdma.gid_index, "");
}

void describe_path(Pair& pair, const std::string& transport, const RdmaOptions& rdma,
                   std::optional<int> gpu, Report& report) {
  report.environment.emplace_back("transport", transport);
  if (transport == "rdma") {
    describe_rdma(pair, rdma, gpu, report);
  } else {
    const bool networked = !is_local_copy(transport);
    preflight(report, gpu, networked ? interface_with(resolve_peer(pair.address(), 0)) : "");
    if (networked && pair.is_one_host())
      report.warn("both sides are on one host, so the network is a software device, not a NIC");
  }
  pair.share_environment();
}

PathLimit::PathLimit(Pair& pair, const Spec& spec) : spec_(spec) {
  if (spec.transport == "rdma")
    network_rate_ = verbs_rate(pair, spec.rdma, spec.initiates, spec.sends, spec.connections);
  if (spec.transport == "tcp")
    network_rate_ = tcp_rate(pair, spec.sends, spec.connections, spec.threads);
  if (!spec.initiates || !is_local_copy(spec.transport)) return;
  const MemoryKind kind = spec.peer_gpu             ? MemoryKind::device
                          : spec.transport == "shm" ? MemoryKind::host
                                                    : MemoryKind::host_pinned;
  const int gpu = spec.peer_gpu && spec.peer_gpu < gpu_count() ? *spec.peer_gpu : spec.gpu;
  stand_in_ = Buffer(spec.memory->size(), {.kind = kind,
                                           .affinity = needs_gpu(kind) ? gpu : 0,
                                           .name = "the baseline",
                                           .advice = "Lower the size or the batch."});
}

std::optional<double> PathLimit::rate(const Slots& slots, std::uint32_t iters) const {
  if (stand_in_.data() == nullptr) return network_rate_;
  std::byte* const own = spec_.memory->data();
  return copy_rate(spec_.sends ? stand_in_.data() : own, spec_.sends ? own : stand_in_.data(),
                   slots, spec_.transport == "shm" ? std::nullopt : std::optional(spec_.gpu),
                   iters);
}

}  // namespace gpuwire::detail
