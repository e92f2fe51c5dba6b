#pragma once

// NIXL's wheels, and the link by which each finds the back end GPUWIRE.

#include "doctor/doctor.h"
#include "system/checks.h"

namespace gpuwire::detail {

struct NixlOptions {
  bool enables = true;
  std::vector<std::string>
      folders;  ///< Of Python packages. Empty takes those of this installation.
};

void nixl_command(const NixlOptions& options, Report& report);
/// It finds nothing unless NIXL is installed beside gpuwire.
void check_nixl(Findings& findings);

}  // namespace gpuwire::detail
