#pragma once

// Fills registered memory of any kind with a pattern, and checks what a transfer left there.

#include <functional>

#include "gpuwire/transfer.h"

namespace gpuwire::detail {

/// Each byte depends on `key` and on its offset.
void fill_pattern(const Registration& memory, int gpu, std::uint64_t bytes, std::uint64_t key);

/// Where a transfer should have written: the first `bytes` of every `stride`, `count` times.
struct Slots {
  std::uint64_t bytes;
  std::uint64_t stride;
  std::uint64_t count;
};

/// Throws an Error of layer measurement unless the slots have the pattern of `sent`, and the gaps
/// between them still have that of `own`.
void check_pattern(const Registration& memory, int gpu, const Slots& slots, std::uint64_t sent,
                   std::uint64_t own);

}  // namespace gpuwire::detail
