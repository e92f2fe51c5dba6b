#pragma once

#include <bit>
#include <cstdint>

namespace gpuwire::detail {

/// For memory that is written in order and was last read by another core: asks for the cache line
/// `ahead` bytes beyond `written`, which need not exist. Otherwise each store waits for its line.
inline void prefetch_beyond(const void* written, std::uintptr_t ahead = 512) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(written) + ahead;
#if defined(__x86_64__)
  // The built-in asks only to read, unless the whole build is for newer processors.
  asm("prefetchw (%0)" ::"r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
#endif
}

/// For memory that is read later: asks the second-level cache for the line `ahead` bytes beyond
/// `read`, which need not exist.
inline void prefetch_to_read(const void* read, std::uintptr_t ahead) {
  __builtin_prefetch(std::bit_cast<const void*>(reinterpret_cast<std::uintptr_t>(read) + ahead), 0,
                     2);
}

}  // namespace gpuwire::detail
