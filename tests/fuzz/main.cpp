// libFuzzer's entry points. GPUWIRE_FUZZ names the target, whose seeds go into the last argument.

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "fuzz/target.h"

namespace {

const gpuwire::test::FuzzTarget* chosen = nullptr;

}  // namespace

extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* argc, char*** argv) {
  const char* const name = std::getenv("GPUWIRE_FUZZ");
  for (const auto* target : gpuwire::test::fuzz_targets()) {
    if (name == nullptr) std::puts(target->name);
    if (name != nullptr && std::string(name) == target->name) chosen = target;
  }
  if (chosen == nullptr) std::exit(name == nullptr ? 0 : 2);
  gpuwire::test::fuzz_timeout = std::chrono::milliseconds(10);
  int number = 0;
  for (const auto& seed : chosen->seeds()) {
    std::ofstream((*argv)[*argc - 1] + ("/seed-" + std::to_string(++number)))
        << std::string(seed.begin(), seed.end());
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run({data, data + size});
  return 0;
}
