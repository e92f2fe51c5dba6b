#include "plugin/loader.h"

#include <dlfcn.h>
#include <elf.h>
#include <fmt/core.h>

#include <cstring>
#include <map>
#include <span>

#include "base/files.h"
#include "base/posix.h"
#include "gpuwire/error.h"

namespace gpuwire::detail {
namespace {

/// The table as version 1 has it. Later members are optional.
constexpr std::size_t kLeastTable = offsetof(gpuwire_plugin, shutdown) + sizeof(void*);

/// Empty if the file is not ELF.
std::string architecture_of(const std::string& path) {
  Elf32_Ehdr header{};  // Its first members are the same in both classes.
  std::ifstream(path).read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  const std::map<unsigned, std::string> names{{EM_X86_64, "x86-64"}, {EM_AARCH64, "AArch64"},
                                              {EM_386, "x86"},       {EM_ARM, "Arm"},
                                              {EM_PPC64, "POWER"},   {EM_RISCV, "RISC-V"}};
  const auto known = names.find(header.e_machine);
  return fmt::format(
      "{} ({}-bit)",
      known != names.end() ? known->second : fmt::format("machine {}", header.e_machine),
      header.e_ident[EI_CLASS] == ELFCLASS64 ? 64 : 32);
}

void* open_library(const std::string& path) {
  // For another architecture, dlopen would only say that there is no such file.
  const std::string theirs = architecture_of(path);
  const std::string ours = architecture_of("/proc/self/exe");
  if (theirs.empty()) {
    throw Error(Layer::load, path + " is not a shared library",
                "Give the .so file that gpuwire_add_plugin() builds.");
  }
  if (!ours.empty() && theirs != ours) {
    throw Error(Layer::load, fmt::format("{} is built for {}, and this is {}", path, theirs, ours),
                "Build it on or for this machine.");
  }
  if (void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string reason = dlerror();
  const bool lacks_symbol = reason.find("undefined symbol") != std::string::npos;
  throw Error(Layer::load, fmt::format("cannot load {}: {}", path, reason),
              lacks_symbol ? "Link the plug-in with the library that defines that symbol."
                           : "Run ldd on it, and install what is missing or set LD_LIBRARY_PATH.");
}

std::vector<std::string> gaps_in(const gpuwire_plugin& table) {
  std::vector<std::string> gaps;
  const auto need = [&](bool present, const std::string& what) {
    if (!present) gaps.push_back(what);
  };
  need(table.name != nullptr, "name");
  need(table.init != nullptr, "init");
  need(table.device_query != nullptr, "device_query");
  need(table.start != nullptr, "start");
  need(table.synchronize != nullptr, "synchronize");
  need(table.shutdown != nullptr, "shutdown");
  need(table.runs_on <= GPUWIRE_ON_GPU, "a valid runs_on");
  bool has_nop = false;
  for (const gpuwire_workload& workload :
       std::span(table.workloads, table.workloads == nullptr ? 0 : table.workload_count)) {
    need(workload.name != nullptr, "a workload's name");
    has_nop |= workload.name != nullptr && workload.name == std::string_view("nop") &&
               workload.queues == 0;
  }
  need(has_nop, "a workload 'nop' with no queues");
  return gaps;
}

}  // namespace

std::vector<std::string> plugin_folders() {
  std::vector<std::string> folders;
  const char* const variable = std::getenv("GPUWIRE_PLUGIN_PATH");
  for (const std::string_view entry : split(variable == nullptr ? "" : variable, ':')) {
    // An empty or relative entry would stand for the current directory.
    if (entry.starts_with('/')) folders.emplace_back(entry);
  }
  std::error_code unknown;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", unknown);
  if (!unknown)
    folders.push_back((program.parent_path() / GPUWIRE_PLUGINS_FROM_BIN).lexically_normal());
  return folders;
}

std::vector<std::string> installed_plugins() {
  std::map<std::string, std::string> by_name;
  for (const std::string& folder : plugin_folders()) {
    for (const std::string& file : names_in(folder)) {
      if (file.ends_with(".so")) by_name.emplace(file, Path(folder) / file);
    }
  }
  std::vector<std::string> paths;
  paths.reserve(by_name.size());
  for (const auto& [file, path] : by_name) paths.push_back(path);
  return paths;
}

std::string find_plugin(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    if (access(name.c_str(), R_OK) != 0) {
      throw Error(Layer::load, fmt::format("cannot open {}: {}", name, describe_errno()),
                  "Check the path.");
    }
    if (std::error_code ignored; std::filesystem::is_regular_file(name, ignored)) return name;
    throw Error(Layer::load, name + " is not a file", "Give the plug-in's .so file.");
  }
  std::vector<std::string> names;
  for (const std::string& path : installed_plugins()) {
    if (Path(path).stem() == name || Path(path).filename() == name) return find_plugin(path);
    names.push_back(Path(path).stem());
  }
  throw Error(Layer::load,
              fmt::format("there is no plug-in '{}' in {}", name, join(plugin_folders())),
              (names.empty() ? "" : suggest(name, names) + " ") +
                  "For a file in the current directory, give a path such as ./mine.so.");
}

gpuwire_plugin load_plugin(const std::string& path) {
  const auto entry = reinterpret_cast<decltype(&gpuwire_plugin_entry)>(
      dlsym(open_library(path), "gpuwire_plugin_entry"));
  if (entry == nullptr) {
    throw Error(Layer::registration, path + " does not export gpuwire_plugin_entry",
                "Include gpuwire/plugin.h where you define it.");
  }
  const gpuwire_plugin* const given = entry();
  const std::string advice = "Fill in every member, as the template does.";
  if (given == nullptr) throw Error(Layer::registration, path + " returned no table", advice);
  if (given->abi_version != GPUWIRE_PLUGIN_ABI) {
    throw Error(Layer::version,
                fmt::format("{} is for plug-in ABI {}, and this gpuwire has ABI {}", path,
                            given->abi_version, GPUWIRE_PLUGIN_ABI),
                "Build it against this release's gpuwire/plugin.h, or use a later gpuwire.");
  }
  if (given->struct_size < kLeastTable) {
    throw Error(Layer::registration,
                fmt::format("the table of {} has a struct_size of {}, and needs {}", path,
                            given->struct_size, kLeastTable),
                advice);
  }
  gpuwire_plugin table{};
  std::memcpy(&table, given, std::min<std::size_t>(given->struct_size, sizeof table));
  if (const auto gaps = gaps_in(table); !gaps.empty())
    throw Error(Layer::registration, fmt::format("the table of {} lacks {}", path, join(gaps)),
                advice);
  return table;
}

}  // namespace gpuwire::detail
