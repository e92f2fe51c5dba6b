#include "doctor/nixl_wheels.h"

#include <fmt/core.h>

#include <fstream>
#include <sstream>

#include "base/text.h"
#include "nixl/version.h"

namespace gpuwire::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginName = "libplugin_GPUWIRE.so";

struct NixlWheel {
  Path link() const { return libraries / "plugins" / kPluginName; }

  Path libraries;
  std::string version;
};

Path own_plugin() {
  return fs::weakly_canonical(fs::read_symlink("/proc/self/exe").parent_path() /
                              GPUWIRE_LIB_FROM_BIN / "gpuwire/nixl" / kPluginName);
}

/// The command of the Python package sets this to its sys.path.
std::vector<std::string> python_path() {
  const char* const given = std::getenv("GPUWIRE_PYTHON_PATH");
  std::vector<std::string> folders;
  for (const auto& folder : split(given != nullptr ? given : "", ':')) folders.emplace_back(folder);
  return folders;
}

std::string read_version(const Path& libraries) {
  std::string version;
  for (const std::string& name : names_in(libraries)) {
    if (!version.empty() || !name.starts_with("libnixl")) continue;
    version =
        nixl::version_in((std::ostringstream() << std::ifstream(libraries / name).rdbuf()).view());
  }
  return version;
}

std::vector<NixlWheel> find_wheels(const std::vector<std::string>& folders) {
  std::vector<NixlWheel> wheels;
  for (const Path folder : folders) {
    for (const std::string& name : names_in(folder)) {
      if (name.starts_with(".nixl") && name.ends_with(".libs"))
        wheels.push_back({folder / name, read_version(folder / name)});
    }
  }
  return wheels;
}

}  // namespace

void nixl_command(const NixlOptions& options, Report& report) {
  const std::vector<NixlWheel> wheels =
      find_wheels(options.folders.empty() ? python_path() : options.folders);
  if (wheels.empty()) {
    throw Error(Layer::input, "found no NIXL",
                "Run `pip install nixl` where gpuwire's Python package is, or give the "
                "site-packages folder that has it.");
  }
  for (const NixlWheel& wheel : wheels) {
    if (options.enables && !nixl::is_supported(wheel.version))
      throw Error(Layer::version, nixl::explain_unsupported(wheel.version), "Install such a NIXL.");
  }
  for (const NixlWheel& wheel : wheels) {
    std::error_code failure;
    fs::remove(wheel.link(), failure);
    if (!failure && options.enables) fs::create_symlink(own_plugin(), wheel.link(), failure);
    if (failure) {
      throw Error(Layer::system,
                  fmt::format("cannot change {}: {}", wheel.link().string(), failure.message()),
                  "Run this as the user who installed NIXL.");
    }
    report.print(fmt::format("NIXL {} in {} {} the back end GPUWIRE.", wheel.version,
                             wheel.libraries.string(),
                             options.enables ? "now has" : "no longer has"));
  }
}

void check_nixl(Findings& findings) {
  for (const NixlWheel& wheel : find_wheels(python_path())) {
    const std::string subject = wheel.libraries.filename();
    if (!nixl::is_supported(wheel.version)) {
      findings.add("nixl", subject, nixl::explain_unsupported(wheel.version), false,
                   Finding::Grade::note, "To use it, install such a NIXL.");
      continue;
    }
    std::error_code absent;
    const bool is_enabled = fs::equivalent(wheel.link(), own_plugin(), absent);
    const bool has_other = fs::is_symlink(wheel.link(), absent);
    findings.add("nixl", subject,
                 fmt::format("NIXL {} {}", wheel.version,
                             is_enabled  ? "has the back end GPUWIRE"
                             : has_other ? "links to another installation's GPUWIRE"
                                         : "lacks the back end GPUWIRE"),
                 is_enabled, has_other ? Finding::Grade::warning : Finding::Grade::note,
                 "Run `gpuwire nixl enable`.");
  }
}

}  // namespace gpuwire::detail
