#pragma once

#include <string>
#include <vector>

#include "base/export.h"
#include "config/tree.h"
#include "config/workload.h"
#include "gpuwire/config.h"

namespace gpuwire::detail {

/// A config file with the sections that the command reads too.
struct Document {
  Config config;
  Workload workload;
  std::vector<std::string> warnings;
  std::vector<std::string> defaults;  ///< As fill_defaults() returns them.
};

GPUWIRE_TOOLS_API Document load_document(const std::string& path,
                                         const std::vector<std::string>& overrides);

GPUWIRE_TOOLS_API Document parse_document(std::string_view yaml,
                                          const std::vector<std::string>& overrides);

/// As load_config(), for a document that was never text.
GPUWIRE_TOOLS_API Config config_of(Node tree, const std::vector<std::string>& overrides);

}  // namespace gpuwire::detail
