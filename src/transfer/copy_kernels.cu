#include <algorithm>

#include "base/host_device.h"
#include "gpuwire/device/primitives.cuh"
#include "memory/cuda.h"
#include "transfer/copy_kernels.h"

namespace gpuwire::detail {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kWarpsPerBlock = 8;
constexpr unsigned kUnroll = 4;
constexpr std::uint64_t kVector = sizeof(uint4);
constexpr std::uint64_t kTile = kWarp * kUnroll * kVector;
constexpr unsigned kThreads = kWarp * kWarpsPerBlock;
static_assert(CopyGrid::kTileUnits == kThreads * kUnroll);

struct InlineSpans {
  CopySpan spans[kInlineSpans];
};

/// The 16 bytes that start `shift` bytes into `low`.
__device__ uint4 realign(uint4 low, uint4 high, unsigned shift) {
  if ((shift & 8) != 0) {
    low = {low.z, low.w, high.x, high.y};
    high = {high.z, high.w, 0, 0};
  }
  if ((shift & 4) != 0) {
    low = {low.y, low.z, low.w, high.x};
    high.x = high.y;
  }
  const unsigned bits = shift % 4 * 8;
  return {__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
          __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits)};
}

/// Copies a warp's share of `count` vectors. `from` is `shift` bytes short of the true source.
template <bool kShifted>
__device__ void copy_vectors(uint4* to, const uint4* from, std::uint64_t count, unsigned shift,
                             unsigned part, unsigned parts) {
  // Tiles start on the destination's cache lines, so that no two warps share one. Indices before
  // the start wrap around, and so fail the same test as those past the end.
  const std::uint64_t lead = reinterpret_cast<std::uintptr_t>(to) % 128 / kVector;
  for (std::uint64_t tile = part * kWarp * kUnroll; tile < count + lead;
       tile += parts * kWarp * kUnroll) {
    const std::uint64_t first = tile + threadIdx.x % kWarp - lead;
    uint4 values[kUnroll];
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      const std::uint64_t at = first + i * kWarp;
      if (at < count) values[i] = kShifted ? realign(from[at], from[at + 1], shift) : from[at];
    }
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      if (first + i * kWarp < count) to[first + i * kWarp] = values[i];
    }
  }
}

/// Touches no byte outside the span, on either side.
__device__ void copy_part(const CopySpan span, unsigned part, unsigned parts) {
  const unsigned lane = threadIdx.x % kWarp;
  const auto to = reinterpret_cast<std::uintptr_t>(span.to);
  const auto shift = static_cast<unsigned>((span.from - span.to) & (kVector - 1));
  // A shifted vector is made of two, which must both lie inside the source.
  const std::uint64_t margin = shift == 0 ? 0 : kVector;
  const std::uint64_t head = min(span.bytes, round_up(to + margin, kVector) - to);
  const std::uint64_t rest = span.bytes - head;
  const std::uint64_t vectors = rest > margin ? (rest - margin) / kVector : 0;
  const std::uint64_t tail = head + vectors * kVector + lane;

  // Each end is under 32 bytes. They are loaded first and stored last, to hide their latency.
  const bool has_head = part == 0 && lane < head;
  const bool has_tail = part == 0 && tail < span.bytes;
  const std::byte head_byte = has_head ? span.from[lane] : std::byte{};
  const std::byte tail_byte = has_tail ? span.from[tail] : std::byte{};
  auto* const to_vectors = reinterpret_cast<uint4*>(span.to + head);
  const auto* const from_vectors = reinterpret_cast<const uint4*>(span.from + head - shift);
  if (shift == 0) {
    copy_vectors<false>(to_vectors, from_vectors, vectors, shift, part, parts);
  } else {
    copy_vectors<true>(to_vectors, from_vectors, vectors, shift, part, parts);
  }
  if (has_head) span.to[lane] = head_byte;
  if (has_tail) span.to[tail] = tail_byte;
}

__device__ void end_launch(const CopyEnd& end) {
  __syncthreads();
  if (threadIdx.x != 0 || end.flag == nullptr) return;
  if (gridDim.x > 1) {
    // Pairs with the last block's fence below, which so covers every block's stores.
    __threadfence();
    if (atomicInc(end.blocks_done, gridDim.x - 1) != gridDim.x - 1) return;
  }
  // Pairs with the acquiring load of whoever watches the signal or the flag.
  __threadfence_system();
  if (end.signal.word != nullptr) {
    *static_cast<volatile std::uint64_t*>(end.signal.word) = end.signal.value;
    __threadfence_system();
  }
  *static_cast<volatile std::uint32_t*>(end.flag) = end.turn;
}

/// `parts` warps share each span.
__global__ void __launch_bounds__(kThreads)
    copy_kernel(const __grid_constant__ InlineSpans near, const CopySpan* far, unsigned count,
                unsigned parts, const CopyEnd end) {
  __shared__ CopySpan fetched[kWarpsPerBlock];
  for (unsigned start = blockIdx.x * kWarpsPerBlock; start < count * parts;
       start += gridDim.x * kWarpsPerBlock) {
    const unsigned item = start + threadIdx.x / kWarp;
    const unsigned first = start / parts;
    if (far != nullptr) {
      // The block's spans cross PCIe once, and together.
      const unsigned spans = min((start + kWarpsPerBlock - 1) / parts + 1, count) - first;
      __syncthreads();
      if (threadIdx.x < spans * (sizeof(CopySpan) / 8)) {
        reinterpret_cast<std::uint64_t*>(fetched)[threadIdx.x] =
            reinterpret_cast<const std::uint64_t*>(far + first)[threadIdx.x];
      }
      __syncthreads();
    }
    if (item >= count * parts) continue;
    copy_part(far != nullptr ? fetched[item / parts - first] : near.spans[item / parts],
              item % parts, parts);
  }
  end_launch(end);
}

/// Copies some of a grid's tiles, in units of that type.
template <class Unit>
__device__ void copy_tiles(const CopyGrid& grid, std::uint64_t first, std::uint64_t count) {
  const Divisor units = grid.units;
  auto piece = static_cast<std::uint32_t>(first * CopyGrid::kTileUnits / units.value);
  auto unit = static_cast<std::uint32_t>(first * CopyGrid::kTileUnits % units.value);
  for (; count > 0; --count) {
    std::uint32_t pieces[kUnroll];
    std::uint64_t to[kUnroll];
    std::uint64_t from[kUnroll];
    bool exists[kUnroll];
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      const std::uint32_t own = unit + i * kThreads + threadIdx.x;
      const std::uint32_t passed = units.divide(own);
      const std::uint32_t offset = (own - passed * units.value) * sizeof(Unit);
      exists[i] = piece + passed < grid.pieces;
      pieces[i] = exists[i] ? piece + passed : 0;
      to[i] = grid.to.address + offset;
      from[i] = grid.from.address + offset;
    }
    grid.locate(pieces, to, from);
    Unit values[kUnroll];
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      if (exists[i]) values[i] = *reinterpret_cast<const Unit*>(from[i]);
    }
#pragma unroll
    for (unsigned i = 0; i < kUnroll; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      if (exists[i]) *reinterpret_cast<Unit*>(to[i]) = values[i];
    }
    unit += CopyGrid::kTileUnits;
    const std::uint32_t passed = units.divide(unit);
    piece += passed;
    unit -= passed * units.value;
  }
}

/// Each block takes an equal run of the tiles.
__global__ void __launch_bounds__(kThreads, 4)
    grid_copy_kernel(const CopyGrid* grids, unsigned count, std::uint64_t tiles,
                     const CopyEnd end) {
  __shared__ CopyGrid grid;
  std::uint64_t tile = tiles * blockIdx.x / gridDim.x;
  const std::uint64_t stop = tiles * (blockIdx.x + 1) / gridDim.x;
  const CopyGrid* next = grids;
  for (unsigned first = 1; first < count; first += kThreads) {
    const unsigned own = first + threadIdx.x;
    next += __syncthreads_count(own < count && grids[own].first_tile <= tile ? 1 : 0);
  }
  for (; tile < stop; ++next) {
    __syncthreads();
    if (threadIdx.x < sizeof grid / 8) {
      reinterpret_cast<std::uint64_t*>(&grid)[threadIdx.x] =
          reinterpret_cast<const std::uint64_t*>(next)[threadIdx.x];
    }
    __syncthreads();
    const std::uint64_t first = tile - grid.first_tile;
    const std::uint64_t own = min(stop - tile, grid.tiles() - first);
    if (grid.unit_bytes == 16) copy_tiles<uint4>(grid, first, own);
    if (grid.unit_bytes == 4) copy_tiles<std::uint32_t>(grid, first, own);
    if (grid.unit_bytes == 2) copy_tiles<std::uint16_t>(grid, first, own);
    if (grid.unit_bytes == 1) copy_tiles<std::uint8_t>(grid, first, own);
    tile += own;
  }
  end_launch(end);
}

__global__ void hold_kernel(const volatile std::uint32_t* flag, std::uint32_t turn,
                            std::uint64_t timeout_ns) {
  using device::detail::now_ns;
  const std::uint64_t start = now_ns();
  while (static_cast<std::int32_t>(*flag - turn) < 0 && now_ns() - start < timeout_ns) {
    __nanosleep(200);
  }
  // Pairs with CompletionFlag::raise.
  __threadfence_system();
}

}  // namespace

void load_copy_kernels() {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(copy_kernel));
  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(grid_copy_kernel));
  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(hold_kernel));
  cuda::check_launch();
}

void launch_copy(const CopySpan* spans, std::uint32_t count, std::uint64_t longest,
                 unsigned most_blocks, const CopyEnd& end, CudaStream stream) {
  InlineSpans near{};
  const bool is_near = count <= kInlineSpans;
  if (is_near) std::copy_n(spans, count, near.spans);
  const std::uint64_t most_warps = std::uint64_t{most_blocks} * kWarpsPerBlock;
  // The extra line is for a span that does not start on one.
  const std::uint64_t parts = std::max<std::uint64_t>(
      std::min(ceil_div(longest + 128, kTile), most_warps / std::max(count, 1U)), 1);
  const std::uint64_t warps = std::clamp<std::uint64_t>(count * parts, 1, most_warps);
  const auto blocks = static_cast<unsigned>(ceil_div<std::uint64_t>(warps, kWarpsPerBlock));
  copy_kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(
      near, is_near ? nullptr : spans, count, static_cast<unsigned>(parts), end);
  cuda::check_launch();
}

void launch_grid_copy(const CopyGrid* grids, std::uint32_t count, std::uint64_t tiles,
                      unsigned most_blocks, const CopyEnd& end, CudaStream stream) {
  const auto blocks = static_cast<unsigned>(std::min<std::uint64_t>(tiles, most_blocks));
  grid_copy_kernel<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(grids, count, tiles,
                                                                               end);
  cuda::check_launch();
}

void launch_hold(const std::uint32_t* flag, std::uint32_t turn, std::uint64_t timeout_ns,
                 CudaStream stream) {
  hold_kernel<<<1, 1, 0, static_cast<cudaStream_t>(stream)>>>(flag, turn, timeout_ns);
  cuda::check_launch();
}

}  // namespace gpuwire::detail
