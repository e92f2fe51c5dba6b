#pragma once

// For clang-tidy only; see cuda_runtime.h.

struct __half2_raw {
  unsigned short x, y;
};
__device__ __half2_raw __floats2half2_rn(float, float);
