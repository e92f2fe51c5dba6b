#include <fmt/core.h>

#include <set>
#include <sstream>

#include "base/diagnostics.h"
#include "engines/af_packet/packet_link.h"
#include "engines/af_xdp/af_xdp.h"
#include "engines/dpdk/dpdk.h"
#include "gpuwire/transfer.h"
#include "memory/cuda.h"
#include "net/address.h"
#include "system/checks.h"
#include "verbs/ports.h"

namespace gpuwire::detail {
namespace {

using enum Finding::Grade;

/// The first word after `label`, on the line that starts with it.
std::string word_after(const Path& file, std::string_view label) {
  std::ifstream lines(file);
  std::string word;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) std::istringstream(line.substr(label.size())) >> word;
  }
  return word;
}

void check_rdma(const Path& root, Findings& findings) {
  const std::vector<RdmaPort> ports = read_rdma_ports(root);
  if (ports.empty()) {
    findings.add("rdma", "", "no device", false, note,
                 "If a NIC has RDMA, install rdma-core and load its driver, such as mlx5_ib.");
  }
  for (const RdmaPort& port : ports) {
    const std::string subject = port.name();
    findings.add(
        "rdma", subject,
        fmt::format("{}, {}, {}{}", port.state, port.link_layer, port.rate,
                    port.firmware.empty() ? "" : ", firmware " + port.firmware),
        port.is_active(), warning,
        "Check the cable, that its interface is up, and on InfiniBand the subnet manager.");
    const Gid* const best = port.best_gid();
    for (const Gid& gid : port.gids)
      findings.add("gid", subject, gid.to_string() + (&gid == best ? ", the best" : ""));
    if (port.link_layer == "Ethernet" && (best == nullptr || best->type != "RoCE v2")) {
      findings.add("gid", subject, "none is RoCE v2", false, warning,
                   "Give its network interface an IP address.");
    }
  }
}

/// Opens a session of an engine with itself, so that the answer is the transport's own.
void check_transport(const std::string& name, MemoryKind kind, Findings& findings) {
  const std::string subject = name + (kind == MemoryKind::device ? ", GPU memory" : "");
  try {
    TransferEngine engine({.transport = name, .channels = 1});
    const Registration memory = engine.allocate(4096, kind);
    const Session session = engine.session(memory, memory.descriptor());
    findings.add("transport", subject,
                 name == "ucx" || name == "rdma" ? session.reason() : "available");
  } catch (const Error& error) {
    findings.add("transport", subject, error.what(), false, note, error.advice());
  }
}

}  // namespace

std::string pci_address_of(const Path& root, const std::string& interface) {
  std::error_code absent;
  // The nearest PCI device above it: a virtio interface has one more level.
  for (Path at = std::filesystem::canonical(root / "sys/class/net" / interface / "device", absent);
       at.has_relative_path(); at = at.parent_path()) {
    if (auto address = parse_pci_address(at.filename().string())) return *address;
  }
  return {};
}

void check_network(const Path& root, Findings& findings) {
  constexpr std::uint64_t kJumbo = 9000;
  constexpr std::uint64_t kEnoughBuffer = 64 << 20;
  for (const std::string& name : names_in(root / "sys/class/net")) {
    const Path folder = root / "sys/class/net" / name;
    std::error_code absent;
    const auto mtu = number_in(folder / "mtu");
    if (!mtu || !std::filesystem::exists(folder / "device", absent)) continue;
    const auto speed = number_in(folder / "speed");
    findings.add("mtu", name,
                 fmt::format("{}; the link is {}{}", *mtu, first_line(folder / "operstate"),
                             speed ? fmt::format(" at {} Mb/s", *speed) : ""),
                 *mtu >= kJumbo, note,
                 "If the whole network allows it, run: ip link set " + name + " mtu 9000");
  }
  check_rdma(root, findings);
  for (const std::string limit : {"rmem_max", "wmem_max"}) {
    const auto bytes = number_in(root / "proc/sys/net/core" / limit);
    if (!bytes) continue;
    findings.add("sockets", "net.core." + limit, fmt::format("{} bytes", *bytes),
                 *bytes >= kEnoughBuffer, limit == "rmem_max" ? warning : note,
                 "For fast UDP, run: sysctl -w net.core." + limit + "=268435456");
  }
}

void check_memory(const Path& root, Findings& findings) {
  const std::string locked = word_after(root / "proc/self/limits", "Max locked memory");
  if (!locked.empty()) {
    findings.add(
        "memlock", "", locked + (locked == "unlimited" ? "" : " bytes"), locked == "unlimited",
        names_in(root / "sys/class/infiniband").empty() ? note : warning,
        "RDMA registers no more. Set memlock to unlimited in /etc/security/limits.conf, or "
        "give Docker --ulimit memlock=-1.");
  }
  const std::string free = word_after(root / "proc/meminfo", "HugePages_Free:");
  if (!free.empty()) {
    findings.add("huge_pages", "",
                 fmt::format("{} free, of {} KiB each", free,
                             word_after(root / "proc/meminfo", "Hugepagesize:")),
                 free != "0", note,
                 "For regions of kind huge, run: sysctl -w vm.nr_hugepages=1024");
  }
}

void check_cpu(const Path& root, Findings& findings) {
  const Path cpus = root / "sys/devices/system/cpu";
  std::set<std::string> governors;
  for (const std::string& cpu : names_in(cpus))
    governors.insert(first_line(cpus / cpu / "cpufreq/scaling_governor"));
  governors.erase("");
  findings.add("governor", "",
               governors.empty() ? "none; the firmware or a hypervisor sets the frequency"
                                 : join({governors.begin(), governors.end()}),
               governors.empty() || governors == std::set<std::string>{"performance"}, warning,
               "For steady figures, run: cpupower frequency-set -g performance");
  const std::string isolated = first_line(cpus / "isolated");
  findings.add(
      "isolation", "", isolated.empty() ? "no core is isolated" : "cores " + isolated,
      !isolated.empty(), note,
      "For a short latency tail, boot with isolcpus= and nohz_full= for the cores that poll.");
}

void check_engines(const Path& root, Findings& findings) {
  const int gpus = gpu_count();
  findings.add(
      "cuda", "", gpus > 0 ? fmt::format("{} usable", gpus) : cuda::absence_reason(), gpus > 0,
      note,
      cuda::built()
          ? "For GPU memory, install a current NVIDIA driver, and check it with nvidia-smi."
          : "For GPU memory, install NVIDIA's driver and build with CUDA 12 or later.");
  findings.add("engine", "", "UDP and TCP sockets, software loopback and capture files");
  if (may_use_packet_sockets()) {
    findings.add("engine", "af_packet", "raw Ethernet on any network interface");
  } else {
    const Error lack = lacks_net_raw("raw Ethernet");
    findings.add("engine", "af_packet", lack.what(), false, note, lack.advice());
  }
  const auto check_engine = [&](const char* name, const char* use, void (*require)()) {
    try {
      require();
      findings.add("engine", name, use);
    } catch (const Error& error) {
      findings.add("engine", name, error.what(), false, note, error.advice());
    }
  };
  check_engine("af_xdp", "raw Ethernet, past the kernel's stack", require_af_xdp);
  check_engine("dpdk", "raw Ethernet, on NICs that DPDK drives", require_dpdk);
  for (const char* name : {"shm", "tcp", "rdma", "ucx"})
    check_transport(name, MemoryKind::host, findings);
  for (const char* name : {"cuda-ipc", "rdma", "ucx"}) {
    if (gpus > 0) check_transport(name, MemoryKind::device, findings);
  }
  if (const auto scope = number_in(root / "proc/sys/kernel/yama/ptrace_scope"); scope > 0U) {
    findings.add("transport", "shm", "Yama keeps it from memory that is not from allocate()", false,
                 note,
                 "Use TransferEngine::allocate, or run: sysctl -w kernel.yama.ptrace_scope=0");
  }
}

}  // namespace gpuwire::detail
