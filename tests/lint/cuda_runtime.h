#pragma once

// The CUDA names that the project's kernels use, declared for clang-tidy. Nothing is built from it.

#include <cstddef>
#include <cstdlib>

#define __CUDACC__ 1
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __grid_constant__
#define __forceinline__ inline

// clang-format off
struct uint4 { unsigned x, y, z, w; };
struct int4 { int x, y, z, w; };
struct ulonglong2 { unsigned long long x, y; };
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
struct double2 { double x, y; };
struct dim3 { dim3(unsigned = 1, unsigned = 1, unsigned = 1); };
// clang-format on
extern __device__ const uint4 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t { cudaSuccess };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
struct cudaFuncAttributes {};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
using cudaStream_t = struct CUstream_st*;
const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaConfigureCall(dim3, dim3, std::size_t = 0, cudaStream_t = nullptr);
int __cudaPushCallConfiguration(dim3, dim3, std::size_t = 0, cudaStream_t = nullptr);
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, std::size_t, cudaStream_t);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, const void*);
cudaError_t cudaStreamCreate(cudaStream_t*);
cudaError_t cudaStreamDestroy(cudaStream_t);
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int);
cudaError_t cudaDeviceGetAttribute(int*, cudaDeviceAttr, int);
cudaError_t cudaGetDevice(int*);
cudaError_t cudaMemcpy(void*, const void*, std::size_t, cudaMemcpyKind);
cudaError_t cudaMemsetAsync(void*, int, std::size_t, cudaStream_t);
cudaError_t cudaFree(void*);
struct cudaDeviceProp {
  char name[256];
  int maxThreadsPerBlock, multiProcessorCount;
};
constexpr unsigned cudaStreamNonBlocking = 1;
cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int);
cudaError_t cudaGetLastError();
cudaError_t cudaSetDevice(int);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned);
cudaError_t cudaStreamDestroy(cudaStream_t);
cudaError_t cudaStreamSynchronize(cudaStream_t);
template <class T>
cudaError_t cudaMalloc(T**, std::size_t) {
  return cudaSuccess;
}

__device__ void __syncthreads();
__device__ int __syncthreads_or(int);
__device__ int __syncthreads_count(int);
__device__ void __syncwarp();
__device__ unsigned long long atomicAdd(unsigned long long*, unsigned long long);
__device__ unsigned long long atomicMax(unsigned long long*, unsigned long long);
__device__ void __threadfence();
__device__ void __threadfence_system();
__device__ void __nanosleep(unsigned);
__device__ unsigned atomicInc(unsigned*, unsigned);
__device__ unsigned __ballot_sync(unsigned, bool);
__device__ unsigned __shfl_sync(unsigned, unsigned, int);
__device__ unsigned __shfl_xor_sync(unsigned, unsigned, int);
__device__ unsigned __byte_perm(unsigned, unsigned, unsigned);
__device__ unsigned __funnelshift_l(unsigned, unsigned, unsigned);
__device__ unsigned __funnelshift_r(unsigned, unsigned, unsigned);
__device__ unsigned __funnelshift_lc(unsigned, unsigned, unsigned);
__device__ unsigned __funnelshift_rc(unsigned, unsigned, unsigned);
__device__ unsigned __umulhi(unsigned, unsigned);
__device__ int __clz(int);
__device__ int __ffs(int);
__device__ float __expf(float);
__device__ int __popc(unsigned);
__device__ int __double2int_rn(double);
__device__ int __float2int_rn(float);
__device__ unsigned __float_as_uint(float);
__device__ float __int_as_float(int);
__device__ long long __double_as_longlong(double);
__device__ unsigned atomicAdd(unsigned*, unsigned);
__device__ double atomicAdd(double*, double);
__device__ float atomicAdd(float*, float);
__device__ unsigned atomicCAS(unsigned*, unsigned, unsigned);
__device__ unsigned atomicMax(unsigned*, unsigned);
__device__ void* memcpy(void*, const void*, std::size_t);
__device__ double rint(double);
__device__ double fmin(double, double);
__device__ double fmax(double, double);
template <class T>
__device__ T min(T, T);
template <class T>
__device__ T max(T, T);
template <class T>
__device__ T __ldg(const T*);
template <class T>
__device__ void __stcs(T*, T);
