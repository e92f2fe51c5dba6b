#include <fmt/core.h>

#include <cstdlib>

#include "base/text.h"
#include "gpuwire/peer.h"

namespace gpuwire {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int number_in(const char* name) {
  const auto value = detail::parse_unsigned(variable(name));
  if (value && *value < 1 << 30) return static_cast<int>(*value);
  throw Error(Layer::config, fmt::format("{} is '{}', not a number", name, variable(name)),
              "Unset it, or start this process with its launcher.");
}

/// The first host of a list such as "gpu[07-09,12]-ib,login1".
std::string first_host(std::string_view list) {
  std::string host;
  bool in_range = false;
  bool skipping = false;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_range = letter == '[';
      skipping = false;
    } else if (in_range && (letter == ',' || letter == '-')) {
      skipping = true;
    } else if (letter == ',') {
      break;
    } else if (!skipping) {
      host += letter;
    }
  }
  return host;
}

}  // namespace

std::optional<Launch> find_launch() {
  struct Names {
    const char* launcher;
    const char* rank;
    const char* size;
    const char* local_size;
  };
  // Innermost first: torchrun and mpirun are often themselves started by Slurm. A batch script has
  // SLURM_PROCID too, but only srun's tasks have a step.
  for (const Names& names :
       {Names{"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
        {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
        {"mpirun", "MPI_LOCALRANKID", "PMI_SIZE", "MPI_LOCALNRANKS"},
        {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"}}) {
    if (variable(names.rank).empty() || variable(names.size).empty()) continue;
    // MPICH is known by its local rank, since Slurm sets PMI_RANK as well.
    const bool is_mpich = names.size == std::string_view("PMI_SIZE");
    Launch launch{names.launcher, number_in(is_mpich ? "PMI_RANK" : names.rank),
                  number_in(names.size), variable("MASTER_ADDR")};
    if (variable(names.local_size) == variable(names.size)) {
      launch.master_address = "127.0.0.1";
    } else if (launch.master_address.empty() && launch.launcher == "slurm") {
      launch.master_address = first_host(variable("SLURM_STEP_NODELIST"));
    }
    return launch;
  }
  return std::nullopt;
}

}  // namespace gpuwire
