#pragma once

#include <cstdio>
#include <cstdlib>

/// Ends the program unless the condition holds.
#define CHECK(...)        \
  ((__VA_ARGS__) ? void() \
                 : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__), std::exit(1)))
