#pragma once

// The transfer engine's kernels. copy_kernels.cu has them, or copy_kernels_absent.cpp in a build
// without CUDA.

#include <cstddef>
#include <cstdint>

#include "gpuwire/memory.h"

namespace gpuwire::detail {

struct CopySpan {
  std::byte* to;
  const std::byte* from;
  std::uint64_t bytes;
};

/// As many as travel in the launch itself. A longer list has to be in pinned or device memory.
constexpr std::uint32_t kInlineSpans = 64;

/// A word to store after the data. Null for none.
struct SignalStore {
  std::uint64_t* word = nullptr;
  std::uint64_t value = 0;
};

/// What the last block does.
struct CopyEnd {
  std::uint32_t* blocks_done;  ///< In device memory; 0 between launches.
  std::uint32_t* flag;         ///< In pinned memory. It gets `turn` last of all.
  std::uint32_t turn;
  SignalStore signal;
};

/// Loading a kernel at its first launch can wait for every other kernel, so do it beforehand.
void load_copy_kernels();
/// `longest` is the most bytes in a span.
void launch_copy(const CopySpan* spans, std::uint32_t count, std::uint64_t longest,
                 const CopyEnd& end, CudaStream stream);
/// Holds `stream` until `flag` has reached `turn`, or for `timeout_ns`.
void launch_hold(const std::uint32_t* flag, std::uint32_t turn, std::uint64_t timeout_ns,
                 CudaStream stream);

}  // namespace gpuwire::detail
