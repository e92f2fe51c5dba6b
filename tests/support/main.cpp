#include <gtest/gtest.h>

#include <cstdlib>

#include "support/targets.h"
#include "support/testing.h"

/// ThreadSanitizer cannot see the reference counts inside libstdc++. So if two threads share an
/// exception or its text, it takes the last one's freeing for a race with the other's reading.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:std::runtime_error::~runtime_error\n"
         "race:std::__exception_ptr::exception_ptr::_M_release\n";
}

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
