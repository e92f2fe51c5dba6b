#pragma once
// Takes the place of NIXL's header of this name, which needs the Abseil that NIXL was built with.
// NIXL's other headers use these in inline functions that the plug-in does not call.

#include <cassert>
#include <iostream>

#define NIXL_ERROR std::cerr
#define NIXL_ASSERT(condition) assert(condition)
