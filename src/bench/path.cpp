#include "bench/path.h"

#include "bench/baselines.h"
#include "measure/preflight.h"
#include "peer/greeting.h"

namespace gpuwire::detail {

void describe_path(Pair& pair, const std::string& transport, std::optional<int> gpu,
                   Report& report) {
  report.environment.emplace_back("transport", transport);
  const bool networked = !is_local_copy(transport);
  preflight(report, gpu, networked ? interface_with(resolve_peer(pair.address(), 0)) : "");
  if (networked && pair.is_one_host())
    report.warn("both sides are on one host, so the network is a software device, not a NIC");
  pair.share_environment();
}

PathLimit::PathLimit(Pair& pair, const Spec& spec) : spec_(spec) {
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
