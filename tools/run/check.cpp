#include <fmt/core.h>

#include "config/load.h"
#include "run/run.h"
#include "stream/plan/plan.h"

namespace gpuwire::detail {

void check_command(const ConfigOptions& options, Report& report) {
  report.settings = {{"config", options.path}, {"set", options.overrides}};
  const Document document = load_document(options.path, options.overrides);
  for (const std::string& warning : document.warnings) report.warn(warning);
  Diagnostics diagnostics;
  survey(document.config, diagnostics);
  for (const std::string& warning : diagnostics.warnings()) report.warn(warning);
  for (const std::string& line : document.defaults) report.print("Filled in " + line);
  report.extras.emplace_back("defaults", document.defaults);
  const std::size_t count = report.warnings().size();
  report.print(fmt::format("{}: valid, {} warning{}", options.path, count, count == 1 ? "" : "s"));
}

}  // namespace gpuwire::detail
