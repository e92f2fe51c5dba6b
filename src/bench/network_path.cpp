#include "bench/network_path.h"

#include <filesystem>
#include <fstream>

#include "peer/greeting.h"

namespace gpuwire::detail {

void describe_path(const Pair& pair, const std::string& transport, Report& report) {
  report.environment.emplace_back("transport", transport);
  if (transport == "shm" || transport == "cuda-ipc") return;
  const std::string nic = interface_with(resolve_peer(pair.address(), 0));
  const std::filesystem::path folder = "/sys/class/net/" + nic;
  if (!nic.empty()) report.environment.emplace_back("nic", nic);
  if (std::uint64_t mtu = 0; std::ifstream(folder / "mtu") >> mtu)
    report.environment.emplace_back("mtu", mtu);
  if (pair.is_one_host())
    report.warn("both sides are on one host, so the network is a software device, not a NIC");
}

}  // namespace gpuwire::detail
