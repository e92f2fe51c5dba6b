// `gpuwire doctor` and the benchmarks' checks, on a machine made of an hwloc file and a sysfs tree.

#include <fmt/core.h>

#include <filesystem>

#include "measure/preflight.h"
#include "support/command.h"
#include "support/testing.h"
#include "verbs/ports.h"

namespace gpuwire::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGpu = "0000:03:00.0";
constexpr const char* kNear = "0000:04:00.0";
constexpr const char* kFar = "0000:81:00.0";

std::string card(const std::string& address, const char* type) {
  return fmt::format(
      "<object type=\"PCIDev\" pci_busid=\"{}\" pci_type=\"{} [0000:0000] a1\" "
      "pci_link_speed=\"0\"/>\n",
      address, type);
}

std::string nic(const std::string& address) {
  return card(address, "0200 [15b3:1021]");
}

/// A bridge at `bus`, or a host bridge, with the buses from `first` to `last` below it.
std::string bridge(std::optional<int> bus, int first, int last, const std::string& below) {
  const std::string own =
      bus ? fmt::format(
                "pci_busid=\"0000:{:02x}:{:02x}.0\" pci_type=\"0604 [1000:c030] [0000:0000] "
                "00\" pci_link_speed=\"0\"",
                *bus, first % 32)
          : "";
  return fmt::format(
      "<object type=\"Bridge\" bridge_type=\"{}-1\" depth=\"0\" "
      "bridge_pci=\"0000:[{:02x}-{:02x}]\" {}>\n{}"
      "</object>\n",
      bus ? 1 : 0, first, last, own, below);
}

std::string cpu_object(const char* type, int index, int mask, const std::string& below) {
  return fmt::format(
      "<object type=\"{0}\" os_index=\"{1}\" cpuset=\"{2:#x}\" complete_cpuset=\"{2:#x}\" "
      "nodeset=\"{2:#x}\" complete_nodeset=\"{2:#x}\">\n{3}</object>\n",
      type, index, mask, below);
}

std::string socket_with(int index, const std::string& devices) {
  const int mask = 1 << index;
  return cpu_object(
      "Package", index, mask,
      cpu_object("NUMANode", index, mask, "") + cpu_object("PU", index, mask, "") + devices);
}

/// Two sockets and one GPU, with a NIC at every distance from it.
class Doctor : public testing::Test {
 protected:
  Doctor() {
    const std::string second_switch = bridge(5, 6, 7, bridge(6, 7, 7, nic("0000:07:00.0")));
    const std::string first_switch =
        bridge(1, 2, 7,
               bridge(2, 3, 3, card(kGpu, "0302 [10de:2330]")) + bridge(2, 4, 4, nic(kNear)) +
                   bridge(2, 5, 7, second_switch));
    const std::string near =
        bridge({}, 0, 8, bridge(0, 1, 7, first_switch) + bridge(0, 8, 8, nic("0000:08:00.0"))) +
        bridge({}, 0x40, 0x42,
               bridge(0x40, 0x41, 0x41, card("0000:41:00.0", "0207 [15b3:1021]")) +
                   bridge(0x40, 0x42, 0x42, card("0000:42:00.0", "0300 [1a03:2000]")));
    const std::string far = bridge({}, 0x80, 0x81, bridge(0x80, 0x81, 0x81, nic(kFar)));
    xml_ =
        scratch_.write("topology.xml",
                       "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
                       "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n" +
                           cpu_object("Machine", 0, 3, socket_with(0, near) + socket_with(1, far)) +
                           "</topology>\n");

    for (const char* address : {kGpu, kNear, kFar}) {
      put(pci(address) + "current_link_speed", "32.0 GT/s PCIe");
      put(pci(address) + "max_link_speed", "32.0 GT/s PCIe");
      put(pci(address) + "current_link_width", "16");
      put(pci(address) + "max_link_width", "16");
      put(pci(address) + "iommu_group/type", "identity");
    }
    put(pci(kGpu) + "resource",
        "0xa0000000 0xa0ffffff 0x40200\n0x2000000000 0x3fffffffff 0x14220c");
    add_interface("eth0", kNear);
    add_interface("eth1", kFar);
    put(pci(kNear) + "infiniband/mlx5_0/fw_ver", "28.39.1002");
    put("sys/class/infiniband/mlx5_0/fw_ver", "28.39.1002");
    put(kPort + "state", "4: ACTIVE");
    put(kPort + "link_layer", "Ethernet");
    put(kPort + "rate", "400 Gb/sec (4X NDR)");
    add_gid(0, "fe80:0000:0000:0000:0a00:27ff:fe00:0001", "IB/RoCE v1");
    add_gid(1, "fe80:0000:0000:0000:0a00:27ff:fe00:0001", "RoCE v2");
    add_gid(2, "0000:0000:0000:0000:0000:ffff:0a00:0001", "IB/RoCE v1");
    add_gid(3, "0000:0000:0000:0000:0000:ffff:0a00:0001", "RoCE v2");
    add_gid(10, "0000:0000:0000:0000:0000:0000:0000:0000", "");
    put("proc/driver/nvidia/version",
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.1");
    put("proc/sys/kernel/osrelease", "6.1.0-9-amd64");
    put("proc/sys/net/core/rmem_max", "268435456");
    put("proc/self/limits", "Max locked memory         unlimited            unlimited    bytes");
    put("proc/meminfo", "HugePages_Free:     512\nHugepagesize:       2048 kB");
    put("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance");
    put("sys/devices/system/cpu/isolated", "2-3");
  }

  static std::string pci(const std::string& address) {
    return "sys/bus/pci/devices/" + address + "/";
  }

  void put(const std::string& name, const std::string& text) const {
    fs::create_directories(fs::path(scratch_.path(name)).parent_path());
    scratch_.write(name, text + "\n");
  }

  void add_interface(const std::string& name, const std::string& address) const {
    put("sys/class/net/" + name + "/mtu", "9000");
    put(pci(address) + "net/" + name + "/mtu", "9000");
    fs::create_directory_symlink(scratch_.path(pci(address)),
                                 scratch_.path("sys/class/net/" + name + "/device"));
  }

  void add_gid(int index, const std::string& value, const std::string& type) const {
    put(kPort + "gids/" + std::to_string(index), value);
    put(kPort + "gid_attrs/types/" + std::to_string(index), type);
  }

  /// "grade check subject: detail fix" for each finding that starts with `start`.
  std::vector<std::string> findings(const std::string& start) const {
    const Outcome outcome =
        run_gpuwire({"doctor", "--root", scratch_.path(""), "--topology", xml_});
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    std::vector<std::string> found;
    for (int i = 0;; ++i) {
      const auto cell = [&](const char* key) {
        return outcome.json[fmt::format("/results/{}/{}", i, key)];
      };
      if (cell("check") == "absent") return found;
      EXPECT_EQ(cell("grade") == "ok", cell("fix") == "null") << cell("detail");
      const std::string line = fmt::format("{} {} {}: {} {}", cell("grade"), cell("check"),
                                           cell("subject"), cell("detail"), cell("fix"));
      if (line.starts_with(start) || cell("check") == start) found.push_back(line);
    }
  }

  const std::string kPort = "sys/class/infiniband/mlx5_0/ports/1/";
  Scratch scratch_;
  std::string xml_;
};

TEST_F(Doctor, AProgramLearnsWhatIsNearAGpu) {
  setenv("HWLOC_XMLFILE", xml_.c_str(), 1);
  const GpuLocality locality = locality_of_gpu("03:00.0");
  const std::string error = error_of([] { locality_of_gpu(kNear); });
  unsetenv("HWLOC_XMLFILE");
  EXPECT_EQ(locality.numa_node, 0);
  EXPECT_THAT(locality.cores, ElementsAre(0));
  ASSERT_EQ(locality.nics.size(), 5);
  EXPECT_EQ(locality.nics.front().pci_address, kNear);
  for (std::size_t i = 0; i < 5; ++i)
    EXPECT_EQ(static_cast<std::size_t>(locality.nics[i].distance), i);
  EXPECT_THAT(error, HasSubstr("device: the PCI bus shows no NVIDIA GPU"));
}

TEST_F(Doctor, RanksEachNicByItsPathToTheGpu) {
  EXPECT_THAT(findings("gpu"), ElementsAre(HasSubstr("NUMA node 0")));
  EXPECT_THAT(findings("path"),
              ElementsAre(HasSubstr("ok path 0000:03:00.0 and 0000:04:00.0 (mlx5_0, eth0): PIX"),
                          HasSubstr("ok path 0000:03:00.0 and 0000:07:00.0: PXB"),
                          HasSubstr("note path 0000:03:00.0 and 0000:08:00.0: PHB"),
                          HasSubstr("0000:41:00.0: NODE"),
                          AllOf(HasSubstr("(eth1): SYS"), HasSubstr("Use 0000:04:00.0"))));
}

TEST_F(Doctor, FindsNothingWrongWithAGoodMachine) {
  EXPECT_THAT(findings("warning"), IsEmpty());
  EXPECT_THAT(findings("bar1"), ElementsAre(HasSubstr("131072 MiB")));
  EXPECT_THAT(findings("gid"),
              ElementsAre(testing::_, testing::_, testing::_,
                          AllOf(HasSubstr(": 3 (RoCE v2"), HasSubstr("the best"))));
}

TEST_F(Doctor, FindsEachFaultWithItsFix) {
  struct Fault {
    std::string file;
    std::string text;
    std::string finding;
    std::string fix;
  };
  for (const Fault& fault : std::vector<Fault>{
           {pci(kNear) + "current_link_speed", "16.0 GT/s PCIe", "warning link 0000:04", "slot"},
           {pci(kGpu) + "current_link_speed", "2.5 GT/s PCIe", "note link 0000:03", "under load"},
           {pci(kGpu) + "current_link_width", "8", "warning link 0000:03", "x8, of 32 GT/s x16"},
           {pci(kGpu) + "iommu_group/type", "DMA-FQ", "warning iommu", "iommu=pt"},
           {pci(kGpu) + "resource",
            "0xa0000000 0xa0ffffff 0x1\n0x0 0x0 0x0\n0xb0000000 0xbfffffff 0x1", "warning bar1",
            "256 MiB"},
           {"proc/sys/kernel/osrelease", "5.4.0", "warning gpudirect", "modprobe nvidia_peermem"},
           {"sys/module/nvidia_peermem/version", "1", "ok gpudirect : nvidia_peermem", ""},
           {kPort + "state", "1: DOWN", "warning rdma", "cable"},
           {"sys/class/net/eth0/mtu", "1500", "note mtu eth0", "ip link set eth0 mtu 9000"},
           {"proc/sys/net/core/rmem_max", "212992", "warning sockets",
            "sysctl -w net.core.rmem_max"},
           {"proc/self/limits", "Max locked memory  65536  65536  bytes", "warning memlock",
            "limits.conf"},
           {"proc/meminfo", "HugePages_Free: 0", "note huge_pages", "vm.nr_hugepages"},
           {"sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "powersave", "warning governor",
            "cpupower"},
           {"sys/devices/system/cpu/isolated", "", "note isolation", "isolcpus"}}) {
    EXPECT_THAT(findings(fault.finding), IsEmpty());
    put(fault.file, fault.text);
    EXPECT_THAT(findings(fault.finding), ElementsAre(HasSubstr(fault.fix))) << fault.finding;
  }
}

TEST_F(Doctor, BenchmarksRecordTheirPairingAndWarnOfAPoorOne) {
  const auto check = [&](const std::string& interface) {
    detail::Report report;
    report.silence();
    preflight(report, {kGpu, interface}, scratch_.path(""), detail::Topology::load(xml_));
    return Json(report.to_json());
  };
  put(pci(kFar) + "current_link_width", "4");
  const Json good = check("eth0");
  EXPECT_EQ(good["/environment/pcie_path"], "PIX");
  EXPECT_EQ(good["/environment/nic_firmware"], "28.39.1002");
  EXPECT_EQ(good["/warnings/0"], "absent");
  const Json poor = check("eth1");
  EXPECT_EQ(poor["/environment/pcie_path"], "SYS");
  EXPECT_THAT(poor["/warnings/0"], HasSubstr("x4"));
  EXPECT_THAT(poor["/warnings/1"], HasSubstr("between NUMA nodes"));
}

TEST_F(Doctor, AnRdmaChoiceIsCheckedAgainstTheMachine) {
  auto ports = detail::read_rdma_ports(scratch_.path(""));
  const auto refusal = [&](const char* device, std::optional<std::uint64_t> gid) {
    return error_of([&] { choose_rdma_port(ports, device, gid, ""); });
  };
  EXPECT_EQ(choose_rdma_port(ports, "", {}, "").gid.index, 3);
  EXPECT_EQ(choose_rdma_port(ports, "", {}, "fe80::a00:27ff:fe00:1").gid.index, 1);
  EXPECT_EQ(choose_rdma_port(ports, "mlx5_0:1", 2, "").gid.index, 2);
  EXPECT_EQ(refusal("mlx5_1", {}), "device: there is no RDMA device mlx5_1 Use one of: mlx5_0:1.");
  EXPECT_THAT(refusal("", 10), AllOf(HasSubstr("device: "), HasSubstr("3 (RoCE v2")));

  ports.insert(ports.begin(), ports[0]);
  ports[0].device = "mlx5_9";
  ports[0].gids.resize(2);
  EXPECT_EQ(choose_rdma_port(ports, "", {}, "10.0.0.1").port.device, "mlx5_0");
  EXPECT_EQ(choose_rdma_port(ports, "", {}, "10.9.9.9").port.device, "mlx5_9");
  ports[0].state = "DOWN";
  EXPECT_EQ(choose_rdma_port(ports, "", {}, "10.9.9.9").port.device, "mlx5_0");
  EXPECT_THAT(refusal("mlx5_9", {}), HasSubstr("device: the RDMA port mlx5_9:1 is DOWN"));
}

TEST_F(Doctor, RunsOnThisMachineAndRefusesAFileThatIsNoTopology) {
  const Outcome outcome = run_gpuwire({"doctor"});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("tcp: available"));
  EXPECT_EQ(
      run_gpuwire({"doctor", "--topology", scratch_.path("proc/meminfo")}).json["/error/layer"],
      "input");
}

}  // namespace
}  // namespace gpuwire::test
