#pragma once

// For clang-tidy only; see cuda_runtime.h.

struct __nv_bfloat162_raw {
  unsigned short x, y;
};
__device__ __nv_bfloat162_raw __floats2bfloat162_rn(float, float);
