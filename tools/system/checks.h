#pragma once

// The checks of `gpuwire doctor`. They only read, and need no privileges.

#include "base/files.h"
#include "topology/topology.h"

namespace gpuwire::detail {

struct Finding {
  enum class Grade {
    ok,
    note,     ///< It matters for some uses.
    warning,  ///< It will cost speed, or stop something working.
  };

  std::string check;
  std::string subject;
  Grade grade;
  std::string detail;
  std::string fix;  ///< Empty only for Grade::ok.
};

class Findings : public std::vector<Finding> {
 public:
  /// A finding of `grade`, unless `fine`.
  void add(std::string check, std::string subject, std::string detail, bool fine = true,
           Finding::Grade grade = Finding::Grade::ok, std::string fix = {}) {
    push_back({std::move(check), std::move(subject), fine ? Finding::Grade::ok : grade,
               std::move(detail), fine ? "" : std::move(fix)});
  }
};

// `root` holds sys/ and proc/.

/// GPUs and NICs with their links, each pair's path, and what GPUDirect needs.
void check_pci(const Path& root, const Topology& topology, Findings& findings);
/// Interfaces, RDMA ports and socket buffers.
void check_network(const Path& root, Findings& findings);
/// Memory limits and huge pages.
void check_memory(const Path& root, Findings& findings);
/// Frequency governors and isolated cores.
void check_cpu(const Path& root, Findings& findings);
/// What this build can use on this machine.
void check_engines(const Path& root, Findings& findings);

/// The PCI address of the NIC behind an interface. Empty for a software device.
std::string pci_address_of(const Path& root, const std::string& interface);

}  // namespace gpuwire::detail
