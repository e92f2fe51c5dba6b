#include "cli/flags.h"

int main(int argc, char** argv) {
  using gpuwire::detail::Invocation;
  return gpuwire::detail::execute([&](Invocation& invocation) {
    parse_flags({argv, static_cast<std::size_t>(argc)}, invocation);
  });
}
