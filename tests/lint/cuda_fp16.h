#pragma once

// For clang-tidy only; see cuda_runtime.h.

struct __half2_raw {
  unsigned short x, y;
};
__device__ __half2_raw __floats2half2_rn(float, float);
struct __half {};
__device__ __half __ushort_as_half(unsigned short);
__device__ float __half2float(__half);
