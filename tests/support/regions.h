#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace gpuwire::test {

/// A test parameter: the kind of each region of kLoopbackYaml.
struct Regions {
  std::string name;
  std::string sent;
  std::string packets;
  std::string batches = "host";

  bool on_gpu() const { return name.starts_with("Gpu"); }

  std::vector<std::string> overrides() const {
    return {"memory_regions.sent.kind=" + sent, "memory_regions.packets.kind=" + packets,
            "memory_regions.batches.kind=" + batches};
  }

  friend std::ostream& operator<<(std::ostream& out, const Regions& each) {
    return out << each.name;
  }
};

}  // namespace gpuwire::test
