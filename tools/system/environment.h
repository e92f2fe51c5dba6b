#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gpuwire::detail {

/// The machine and software behind a result. What is unknown is empty.
struct Environment {
  std::string gpuwire;
  std::optional<std::string> kernel;
  std::optional<std::string> cpu;
  std::uint64_t cores = 0;  ///< That this process may use.
  std::string vector_instructions;
  std::optional<std::string> gpu;
  std::optional<std::string> gpu_pci_address;
  std::optional<std::string> driver;
  std::optional<std::string> cuda;
};

/// Describes GPU `gpu` too, if it exists.
Environment read_environment(int gpu);

}  // namespace gpuwire::detail
