#pragma once

#include "support/command.h"

namespace gpuwire::test {

/// Two network namespaces joined by a veth pair, which end with the test. Side 0 has 10.77.0.1 on
/// veth0, and side 1 has 10.77.0.2 on veth1.
class TwoHosts {
 public:
  TwoHosts() {
    for (auto& keeper : keepers_) {
      // With its own /sys, as on a real host.
      const std::string enter = "unshare --net --mount sh -c 'mount -t sysfs none /sys";
      keeper.emplace(std::vector<std::string>{
          "sh", "-c",
          enter + "' && exec " + enter + " && echo made && exec sleep 300'; echo not made"});
      keeper->wait_for("made");
      if (keeper->said("not made")) return;
    }
    const std::string link =
        "ip link add veth0 type veth peer name veth1 netns " + std::to_string(keepers_[1]->id());
    const auto configure = [](int side) {
      const std::string name = "veth" + std::to_string(side);
      // Without IPv6, the kernels send nothing unasked.
      return "echo 1 > /proc/sys/net/ipv6/conf/" + name +
             "/disable_ipv6; ip link set lo up && ip address add " + address(side) + "/24 dev " +
             name + " && ip link set " + name + " address " + mac(side) + " up";
    };
    ready_ = Process(on(0, {"sh", "-c", link + " && " + configure(0)})).finish().status == 0 &&
             Process(on(1, {"sh", "-c", configure(1)})).finish().status == 0;
    for (const int side : {0, 1}) {
      const std::string up = "grep -q up /sys/class/net/veth" + std::to_string(side) + "/operstate";
      if (ready_)
        Process(on(side, {"timeout", "10", "sh", "-c", "until " + up + "; do sleep 0.01; done"}))
            .finish();
    }
  }

  static constexpr const char* kNeeds = "network namespaces need CAP_SYS_ADMIN, ip and veth";
  bool ready() const { return ready_; }
  static std::string address(int side) { return "10.77.0." + std::to_string(side + 1); }
  static std::string mac(int side) { return "02:00:00:00:00:0" + std::to_string(side + 1); }

  /// `command`, to be run on that side.
  std::vector<std::string> on(int side, std::vector<std::string> command) const {
    command.insert(command.begin(), {"nsenter", "--net", "--mount", "--root", "--wd", "--target",
                                     std::to_string(keepers_.at(side)->id())});
    return command;
  }

  /// Runs a shell command on that side, to its end.
  Outcome shell(int side, const std::string& line) const {
    return Process(on(side, {"sh", "-c", line})).finish();
  }

 private:
  std::array<std::optional<Process>, 2> keepers_;
  bool ready_ = false;
};

}  // namespace gpuwire::test
