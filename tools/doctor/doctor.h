#pragma once

#include <string>

#include "measure/report.h"

namespace gpuwire::detail {

struct DoctorOptions {
  std::string root = "/";  ///< Holds sys/ and proc/.
  std::string topology;
};

void doctor_command(const DoctorOptions& options, Report& report);

}  // namespace gpuwire::detail
