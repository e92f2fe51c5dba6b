#pragma once

#include <cstdint>

namespace gpuwire::detail {

/// For memory that is written in order and was last read by another core: asks for the cache line a
/// little beyond `written`, which need not exist. Otherwise each store waits for its line in turn.
inline void prefetch_beyond(const void* written) {
  constexpr std::uintptr_t kAhead = 512;
#if defined(__x86_64__)
  // The built-in asks only to read, unless the whole build is for newer processors.
  asm("prefetchw %c1(%0)" ::"r"(written), "i"(kAhead));
#else
  __builtin_prefetch(static_cast<const char*>(written) + kAhead, 1);
#endif
}

}  // namespace gpuwire::detail
