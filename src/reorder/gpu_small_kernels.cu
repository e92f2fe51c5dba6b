// Kernels whose blocks are one warp with 32 registers. That is the room which cuBLAS's matrix
// products leave on a multiprocessor, so these run beside them instead of waiting for them.

#include <algorithm>

#include "reorder/gpu_common.cuh"
#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {
namespace {

/// Every lane of the block calls this.
__device__ __forceinline__ void copy_by_warp(std::byte* to, const std::byte* from,
                                             std::uint32_t bytes) {
  constexpr std::uint32_t kUnroll = 2;
  const std::uint32_t lane = threadIdx.x;
  const std::uint32_t head = bytes_before_vector(to, bytes);
  const std::uint32_t end = bytes - (bytes - head) % kVectorBytes;
  // Half of the lanes have the bytes before the aligned vectors, and half those after.
  const std::uint32_t odd = lane < kVectorBytes ? lane : end + lane - kVectorBytes;
  if (odd < (lane < kVectorBytes ? head : bytes)) to[odd] = from[odd];
  for (std::uint32_t at = head + lane * kVectorBytes; at < end;
       at += kUnroll * kWarp * kVectorBytes) {
    CopyCodec::Input inputs[kUnroll];
#pragma unroll
    for (std::uint32_t i = 0; i < kUnroll; ++i) {
      if (at + i * kWarp * kVectorBytes < end)
        inputs[i].load(from, 8 * (at + i * kWarp * kVectorBytes));
    }
#pragma unroll
    for (std::uint32_t i = 0; i < kUnroll; ++i) {
      if (at + i * kWarp * kVectorBytes >= end) break;
      CopyCodec::Input& input = inputs[i];
      input.align<false>();
      __stcs(reinterpret_cast<uint4*>(to + at) + i * kWarp,
             uint4{input[0], input[1], input[2], input[3]});
    }
  }
}

/// A block takes a few moves, one after another.
__global__ void __maxnreg__(32)
    small_copy_kernel(std::byte* base, const Move* moves, std::uint32_t count,
                      std::uint32_t moves_per_block) {
  __shared__ Move own[kWarp];
  const std::uint32_t first = blockIdx.x * moves_per_block;
  count = min(moves_per_block, count - first);
  if (threadIdx.x < count) own[threadIdx.x] = moves[first + threadIdx.x];
  __syncwarp();
  for (std::uint32_t index = 0; index < count; ++index)
    copy_by_warp(base + own[index].piece_offset(), own[index].samples, own[index].piece_bytes());
}

struct RowCopies {
  Rows list[kMostRowCopies];
  std::uint32_t first_block[kMostRowCopies];  ///< UINT32_MAX past the list's end.
  std::uint32_t rows_per_block;
};

/// A block takes a few rows of one of the Rows.
__global__ void __maxnreg__(32)
    row_copy_kernel(std::byte* base, const __grid_constant__ RowCopies copies) {
  std::uint32_t index = 0;
  for (std::uint32_t step = kMostRowCopies / 2; step != 0; step /= 2)
    index += copies.first_block[index + step] <= blockIdx.x ? step : 0;
  const Rows& rows = copies.list[index];
  const std::uint32_t first = (blockIdx.x - copies.first_block[index]) * copies.rows_per_block;
  for (std::uint32_t row = first; row < min(first + copies.rows_per_block, rows.count); ++row) {
    copy_by_warp(base + (rows.first.offset + row * rows.offset_step),
                 rows.first.samples + row * rows.samples_step, rows.first.bytes);
  }
}

/// Several in a block save requests on PCIe and the blocks' start, but a short list needs many
/// blocks.
std::uint32_t pieces_per_block(std::uint32_t count, std::uint32_t longest) {
  constexpr std::uint32_t kBytesPerBlock = 8192;
  constexpr std::uint32_t kLeastBlocks = 1024;
  return std::clamp(std::min(kBytesPerBlock / std::max(longest, 1U), count / kLeastBlocks), 1U,
                    kWarp);
}

/// One lane for each slot. The warp zeroes each gap together.
__global__ void __maxnreg__(32) gaps_kernel(const __grid_constant__ BatchGaps gaps) {
  const std::uint32_t slot = blockIdx.x * kWarp + threadIdx.x;
  const std::uint32_t kept =
      gaps.kept_bytes != nullptr && slot < gaps.slots ? gaps.kept_bytes[slot] : BatchGaps::kPresent;
  if (slot < gaps.slots) gaps.mask[slot] = kept == BatchGaps::kPresent ? 1 : 0;
  for (std::uint32_t absent = __ballot_sync(kAllLanes, kept != BatchGaps::kPresent); absent != 0;
       absent &= absent - 1) {
    const int lane = __ffs(static_cast<int>(absent)) - 1;
    const auto [first, bytes] = gaps.extents.of(blockIdx.x * kWarp + lane);
    const std::uint32_t skipped = min(__shfl_sync(kAllLanes, kept, lane), bytes);
    zero_by_warp(gaps.data + first + skipped, bytes - skipped);
  }
}

/// One block for each job.
__global__ void __maxnreg__(32) side_kernel(const __grid_constant__ Conversion conversion,
                                            const SideJob* jobs, std::uint32_t* conflict) {
  const SideJob job = jobs[blockIdx.x];
  if (!job.run(conversion, threadIdx.x, kWarp)) *conflict = 1;
}

}  // namespace

void load_small_kernels() {
  for (const void* kernel :
       {reinterpret_cast<const void*>(small_copy_kernel),
        reinterpret_cast<const void*>(row_copy_kernel), reinterpret_cast<const void*>(gaps_kernel),
        reinterpret_cast<const void*>(side_kernel)}) {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernel);
    cuda::check_launch();
  }
}

void launch_copies(std::byte* to, const Move* moves, std::uint32_t count, std::uint32_t longest,
                   CudaStream stream) {
  const std::uint32_t per_block = pieces_per_block(count, longest);
  launch_blocks(small_copy_kernel, ceil_div(count, per_block), kWarp, stream, to, moves, count,
                per_block);
}

void launch_row_copies(std::byte* to, std::span<const Rows> list, CudaStream stream) {
  std::uint32_t count = 0;
  std::uint32_t longest = 0;
  for (const Rows& rows : list) {
    count += rows.count;
    longest = std::max(longest, rows.first.bytes);
  }
  RowCopies copies{.rows_per_block = pieces_per_block(count, longest)};
  std::ranges::copy(list, copies.list);
  std::ranges::fill(copies.first_block, UINT32_MAX);
  std::uint32_t blocks = 0;
  for (std::size_t i = 0; i < list.size(); ++i) {
    copies.first_block[i] = blocks;
    blocks += ceil_div(list[i].count, copies.rows_per_block);
  }
  launch_blocks(row_copy_kernel, blocks, kWarp, stream, to, copies);
}

void launch_gaps(const BatchGaps& gaps, CudaStream stream) {
  launch_blocks(gaps_kernel, ceil_div(gaps.slots, kWarp), kWarp, stream, gaps);
}

void launch_side_jobs(const Conversion& conversion, const SideJob* jobs, std::uint32_t count,
                      std::uint32_t* conflict, CudaStream stream) {
  launch_blocks(side_kernel, count, kWarp, stream, conversion, jobs, conflict);
}

}  // namespace gpuwire::detail
