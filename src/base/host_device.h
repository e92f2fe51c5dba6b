#pragma once

#include <cstdint>

// Marks functions that the host and kernels share, so that both give the same answers.
#ifdef __CUDACC__
#define GPUWIRE_HD __host__ __device__
#else
#define GPUWIRE_HD
#endif

namespace gpuwire::detail {

template <class T>
GPUWIRE_HD constexpr T ceil_div(T value, T unit) {
  return (value + unit - 1) / unit;
}

template <class T>
GPUWIRE_HD constexpr T round_up(T value, T unit) {
  return ceil_div(value, unit) * unit;
}

/// Whether a range lies within `size` bytes. No value overflows.
GPUWIRE_HD constexpr bool fits(std::uint64_t offset, std::uint64_t bytes, std::uint64_t size) {
  return offset <= size && bytes <= size - offset;
}

}  // namespace gpuwire::detail
