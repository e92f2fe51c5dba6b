#include "stream/plan/raw_engine.h"

#include <linux/capability.h>

#include "base/posix.h"
#include "config/problems.h"
#include "engines/af_xdp/af_xdp.h"
#include "engines/dpdk/dpdk.h"
#include "engines/ibverbs/raw_link.h"
#include "net/net_device.h"

namespace gpuwire::detail {
namespace {

bool is_nic(const std::string& address) {
  const auto pci = parse_pci_address(address);
  return pci && first_line(Path("/sys/bus/pci/devices") / *pci / "class").starts_with("0x02");
}

/// Left to choose, it takes DPDK only where nothing else can run, and never ibverbs.
EngineKind wanted_for(const Config& config, const std::string& address) {
  if (config.engine == Engine::ibverbs || config.loopback == Loopback::hw)
    return EngineKind::ibverbs;
  if (config.engine == Engine::af_xdp) return EngineKind::af_xdp;
  const bool is_dpdk = config.engine == Engine::dpdk ||
                       (config.engine == Engine::automatic && is_dpdk_only(address));
  return is_dpdk ? EngineKind::dpdk : EngineKind::af_packet;
}

bool is_connectx(const std::string& device) {
  std::error_code absent;
  const Path driver = Path("/sys/class/net") / device / "device/driver";
  return std::filesystem::read_symlink(driver, absent).filename() == "mlx5_core";
}

BypassConditions conditions_for(const Config& config) {
  Diagnostics trial;
  trial.guard([] { require_dpdk(); });
  return {.has_module = !trial.error(),
          .has_privileges = has_capability(CAP_NET_RAW) && has_capability(CAP_NET_ADMIN) &&
                            has_capability(CAP_IPC_LOCK),
          .isolates = std::all_of(config.interfaces.begin(), config.interfaces.end(),
                                  [](const InterfaceConfig& each) {
                                    return each.rx.queues.empty() || each.rx.flow_isolation;
                                  })};
}

}  // namespace

/// DAQIRI's default is DPDK, so its configs for a ConnectX name no engine.
RawEngine choose_for_connectx(const std::string& device, const BypassConditions& conditions) {
  const char* const obstacle =
      !conditions.has_module       ? "this installation has no DPDK"
      : !conditions.has_privileges ? "DPDK needs CAP_NET_RAW, CAP_NET_ADMIN and CAP_IPC_LOCK"
      : !conditions.isolates ? "without flow_isolation: true, DPDK would take all of its traffic"
                             : nullptr;
  if (obstacle == nullptr) return {.kind = EngineKind::dpdk, .is_optional = true};
  return {
      .kind = EngineKind::af_packet,
      .warning = fmt::format("{} is a ConnectX, but its packets go through the kernel, since {}. "
                             "For line rate set engine: dpdk; engine: af_packet silences this",
                             device, obstacle)};
}

RawEngine choose_raw_engine(const Config& config, const std::string& address,
                            const std::string& path) {
  const EngineKind wanted = wanted_for(config, address);
  const bool has_interface = !find_device(address).empty();
  Diagnostics trial;
  trial.guard([&] {
    if (wanted == EngineKind::ibverbs) find_raw_port(address);
    if (wanted == EngineKind::dpdk) require_dpdk(address);
    if (wanted == EngineKind::af_xdp) require_af_xdp();
  });
  const std::optional<Error> failure = trial.error();
  const bool needs_interface = wanted == EngineKind::af_packet || wanted == EngineKind::af_xdp;
  if (!failure && (has_interface || !needs_interface)) {
    const bool is_by_default =
        wanted == EngineKind::af_packet && config.engine == Engine::automatic;
    if (!is_by_default || !is_connectx(find_device(address))) return {wanted};
    return choose_for_connectx(find_device(address), conditions_for(config));
  }

  const bool uses_packets = has_interface && config.loopback != Loopback::hw;
  const auto stand_in = [&](const Error& cause, const std::string& absent) -> RawEngine {
    return {uses_packets ? EngineKind::af_packet : EngineKind::loopback,
            Error(cause.layer(), locate(config.origin.get(), path) + ": " + cause.what(),
                  fmt::format("{} With --portable, {} stands in.", cause.advice(),
                              uses_packets ? "af_packet" : "software loopback")),
            fmt::format("{}: {} for {}", path,
                        uses_packets ? "engine af_packet" : "software loopback", absent)};
  };
  const bool is_rdma_device = !names_in(Path("/sys/class/infiniband") / address / "ports").empty();
  if (has_interface || (wanted == EngineKind::dpdk && is_dpdk_only(address)) ||
      (wanted == EngineKind::ibverbs && is_rdma_device)) {
    return stand_in(
        *failure, config.loopback == Loopback::hw ? "loopback: hw" : std::string(name_of(wanted)));
  }
  if (is_nic(address)) {
    return stand_in({Layer::device, "Linux has no network interface for the NIC at " + address,
                     "Bind it to its kernel driver, or to vfio-pci for the dpdk engine."},
                    "the NIC " + address + ", which has no network interface");
  }
  return stand_in({Layer::device, "this machine has no NIC at " + address, "Correct the address."},
                  "the absent NIC " + address);
}

}  // namespace gpuwire::detail
