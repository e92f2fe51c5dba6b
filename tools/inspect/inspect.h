#pragma once

#include "measure/report.h"

namespace gpuwire::detail {

struct InspectOptions {
  std::string capture;
  std::string config;  ///< To write.
  std::string plot;    ///< Likewise.
  std::optional<std::uint32_t> flow;
};

void inspect_command(const InspectOptions& options, Report& report);

}  // namespace gpuwire::detail
