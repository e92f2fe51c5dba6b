#include <gtest/gtest.h>

#include <cstdlib>

#include "support/targets.h"
#include "support/testing.h"

int main(int argc, char** argv) {
  using gpuwire::test::kIsSanitized;
  // UCX's hooks and a sanitizer's cannot share mmap.
  if (kIsSanitized) setenv("UCX_MEM_EVENTS", "no", 0);
  if (argc == 3 && argv[1] == std::string_view("--serve"))
    return gpuwire::test::serve_as_target(static_cast<std::uint16_t>(std::stoi(argv[2])));
  // The same cases on every run, unless the caller asks for others.
  setenv("RC_PARAMS",
         kIsSanitized ? "seed=1 max_success=100 noshrink=1" : "seed=1 max_success=400 noshrink=1",
         0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
