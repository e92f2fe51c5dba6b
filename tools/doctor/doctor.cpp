#include <fmt/core.h>

#include <array>

#include "doctor/doctor.h"
#include "doctor/nixl_wheels.h"

namespace gpuwire::detail {

void doctor_command(const DoctorOptions& options, Report& report) {
  const Path root = options.root;
  if (std::error_code absent; !std::filesystem::is_directory(root / "sys", absent)) {
    throw Error(Layer::input, options.root + " has no sys folder",
                "Give --root a copy of a machine's /sys and /proc.");
  }
  const bool is_here = options.root == "/";
  if (!is_here && options.topology.empty()) {
    throw Error(Layer::config, "--root needs that machine's --topology too",
                "Write it there with: lstopo --whole-io --of xml FILE");
  }
  report.settings = {{"root", options.root}, {"topology", options.topology}};
  Findings findings;
  check_pci(root, Topology::load(options.topology), findings);
  check_network(root, findings);
  check_memory(root, findings);
  check_cpu(root, findings);
  if (is_here) check_engines(root, findings);
  if (is_here) check_nixl(findings);

  for (const Finding& finding : findings) {
    const std::string grade =
        std::array{"ok", "note", "warning"}.at(static_cast<std::size_t>(finding.grade));
    report.print(fmt::format("{:<8}{:<11}{}{}{}", grade, finding.check, finding.subject,
                             finding.subject.empty() ? "" : ": ", finding.detail));
    if (!finding.fix.empty()) report.print(fmt::format("{:19}{}", "", finding.fix));
    report.results.push_back({{"check", finding.check},
                              {"subject", finding.subject},
                              {"grade", grade},
                              {"detail", finding.detail},
                              {"fix", finding.fix.empty() ? Cell() : Cell(finding.fix)}});
  }
}

}  // namespace gpuwire::detail
