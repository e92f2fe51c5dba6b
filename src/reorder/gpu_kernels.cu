#include <cuda_runtime.h>

#include <algorithm>

#include "reorder/gpu_codec.cuh"
#include "reorder/gpu_common.cuh"
#include "reorder/gpu_kernels.h"

namespace gpuwire::detail {
namespace {

constexpr std::uint32_t kSectorBytes = 32;

// Tuned on Hopper. Small blocks wait for their speculations at different times, and so cover for
// each other.
constexpr std::uint32_t kThreads = 64;
constexpr std::uint32_t kBlocksPerMultiprocessor = 1024 / kThreads;
constexpr std::uint32_t kVectorsPerBlock = 2048;
constexpr std::uint32_t kLeastBlocks = 1024;
constexpr std::uint32_t kNarrowUnroll = 4;

struct MoveArguments {
  GpuOutput output;
  Conversion conversion;
  std::uint32_t count;
  std::uint32_t packets_per_block;
  std::uint32_t vectors_per_packet;
  std::uint32_t vectors_reciprocal;  ///< 2^32 ÷ that, rounded up; 0 for one packet to a block.
  const Move* moves;                 ///< Null to use `speculation`.
  bool pieces;
  Speculation speculation;
  RawBatches raw;  ///< If it has any, they replace the moves, and each is a row of the grid.
};

/// One packet's work; nothing if `to` is null.
struct alignas(16) Job {
  const std::byte* from;
  std::byte* to;
};

__device__ std::uint32_t warp_max(std::uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
  for (std::uint32_t step = kWarp / 2; step != 0; step /= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, static_cast<int>(step)));
  }
  return value;
#endif
}

__device__ std::uint32_t warp_sum(std::uint32_t value) {
  for (int step = kWarp / 2; step != 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

/// Adds a warp's packets to the summary, with one set of atomics for each batch among them.
__device__ void summarise_runs(SpeculationSummary& summary, bool placed, std::uint32_t batch,
                               std::uint32_t slot, std::uint32_t index) {
  const std::uint32_t lane = threadIdx.x % kWarp;
  for (std::uint32_t pending = __ballot_sync(kAllLanes, placed); pending != 0;) {
    const int leader = __ffs(static_cast<int>(pending)) - 1;
    const std::uint32_t chosen = __shfl_sync(kAllLanes, batch, leader);
    const bool member = placed && batch == chosen;
    const std::uint32_t members = __ballot_sync(kAllLanes, member);
    const std::uint32_t lowest_inverted = warp_max(member ? ~slot : 0);
    const std::uint32_t highest = warp_max(member ? slot : 0);
    const std::uint32_t first = index - lane + leader;
    const std::uint32_t last = index - lane + (kWarp - 1 - __clz(static_cast<int>(members)));
    // Four lanes take one maximum each, which makes them one transaction.
    const std::uint32_t value = lane == 0   ? ~first
                                : lane == 1 ? last
                                : lane == 2 ? lowest_inverted
                                            : highest;
    RunSummary& run = summary.runs[chosen];
    if (lane < 4) atomicMax(&run.first_packet_inverted + lane, value);
    if (lane == 0) atomicAdd(&run.count, __popc(members));
    pending &= ~members;
  }
}

/// Whole warps call this; lanes without a packet are not `active`.
__device__ __attribute__((noinline)) void take_slot(const MoveArguments& arguments,
                                                    std::uint32_t index, bool active, Job& job,
                                                    std::uint32_t& bytes) {
  const Speculation& speculation = arguments.speculation;
  const GpuOutput& output = arguments.output;
  SpeculationSummary& summary = speculation.summaries[blockIdx.x % kSummaryStripes];
  std::uint32_t batch = 0;
  std::uint32_t slot = 0;
  job.to = nullptr;
  bool placed = false;
  if (active) {
    const Packet packet = speculation.packets[index];

    const Located arrival = speculation.layout.locate(packet);
    const std::uint64_t offset = speculation.layout.ahead(speculation.first_raw, arrival.raw);
    Unplaced::Reason reason = Unplaced::Reason::outside;
    if (arrival.samples == nullptr || arrival.bytes > speculation.packet_size) {
      reason = Unplaced::Reason::malformed;
      atomicAdd(&summary.malformed, 1);
      atomicMax(&summary.too_long, arrival.bytes);
    } else if (offset < std::uint64_t{speculation.span} * output.slots) {
      batch = static_cast<std::uint32_t>(offset) / output.slots;
      slot = static_cast<std::uint32_t>(offset) - batch * output.slots;
      const std::uint32_t buffer = speculation.buffers[batch];
      const std::uint32_t cell = buffer * output.slots + slot;
      const bool is_overtaken =
          speculation.unplaced != nullptr && speculation.is_overtaken(index, batch);
      reason = is_overtaken ? Unplaced::Reason::overtaken : Unplaced::Reason::taken;
      placed = !is_overtaken && atomicCAS(&output.owners[cell], 0, speculation.tag) == 0;
      job = {arrival.samples, placed ? output.at(buffer, slot) : nullptr};
      bytes = arrival.bytes;
      if (placed && bytes < speculation.packet_size) atomicAdd(&summary.padded, 1);
      if (placed && speculation.unplaced != nullptr) speculation.winners[cell] = index;
    }
    if (!placed && speculation.unplaced != nullptr) {
      const std::uint32_t place = atomicAdd(&speculation.summaries->listed, 1);
      if (place < kMostUnplaced) speculation.unplaced[place] = {offset, index, reason};
    } else if (!placed && reason != Unplaced::Reason::malformed) {
      summary.irregular = 1;
    }
  }
  summarise_runs(summary, placed, batch, slot, index);
}

/// Writes samples `first` to `end` of a slot one by one, with zeros from `count` on.
__device__ __attribute__((noinline)) void move_edge(const Conversion& conversion, Job job,
                                                    std::uint32_t count, std::uint32_t first,
                                                    std::uint32_t end) {
  for (std::uint32_t i = first; i < end; ++i) {
    const std::uint64_t bits = i < count ? conversion.encode(conversion.load(job.from, i)) : 0;
    store_sample(job.to, i, bits, conversion.output_bytes);
  }
}

/// Stores the next bytes of `bits` as a T, if `bytes` has that power of two in it.
template <class T>
__device__ void store_part(std::byte*& to, unsigned __int128& bits, std::uint32_t bytes) {
  if ((bytes & sizeof(T)) == 0) return;
  *reinterpret_cast<T*>(to) = static_cast<T>(bits);
  to += sizeof(T);
  bits >>= 8 * sizeof(T);
}

/// For a packet that needs no padding, of one vector or more: writes what lies before the first
/// aligned vector, or after the last.
template <class Codec>
__device__ void move_end(const MoveArguments& arguments, Job job, std::uint32_t count, bool is_tail,
                         const typename Codec::Entry* table) {
  std::byte* to = job.to + (is_tail ? count * (kVectorBytes / Codec::kSamples) : 0);
  const auto address = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(to));
  const std::uint32_t bytes = (is_tail ? address : -address) % kVectorBytes;
  if (bytes == 0) return;
  typename Codec::Input input;
  Codec::load(input, job.from, is_tail ? count - Codec::kSamples : 0, arguments.conversion);
  auto bits = bits_as<unsigned __int128>(Codec::convert(input, arguments.conversion, table));
  // The smaller parts lie further from the boundary, so each is aligned.
  const std::uint32_t rising = is_tail ? 0 : bytes;
  const std::uint32_t falling = bytes - rising;
  if (is_tail) bits >>= 8 * (kVectorBytes - bytes);
  to -= falling;
  store_part<std::uint8_t>(to, bits, rising);
  store_part<std::uint16_t>(to, bits, rising);
  store_part<std::uint32_t>(to, bits, rising);
  store_part<std::uint64_t>(to, bits, bytes);
  store_part<std::uint32_t>(to, bits, falling);
  store_part<std::uint16_t>(to, bits, falling);
  store_part<std::uint8_t>(to, bits, falling);
}

__device__ void prefetch(const std::byte* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

/// The cache has to read a sector that is only partly written. Asking early hides some of that.
__device__ void prefetch_if_shared(const std::byte* boundary) {
  if (reinterpret_cast<std::uintptr_t>(boundary) % kSectorBytes != 0) prefetch(boundary);
}

/// A block takes a few packets. First one thread for each finds where it goes; then all threads
/// share the aligned output vectors of them all, so that no lane idles on short packets.
template <class Codec>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    move_kernel(const __grid_constant__ MoveArguments arguments) {
  // Vectors that a thread loads before it stores any.
  constexpr std::uint32_t kUnroll = Codec::Input::kWords > 8   ? 1
                                    : Codec::Input::kWords > 4 ? 2
                                    : Codec::Input::kWords > 2 ? 4
                                                               : kNarrowUnroll;
  constexpr int kSamples = Codec::kSamples;
  constexpr int kSampleBytes = kVectorBytes / kSamples;
  __shared__ Job jobs[kThreads];
  __shared__ std::uint32_t counts[kThreads];
  constexpr std::uint32_t kEntries = 1 << Conversion::kMostTableBits;
  __shared__ alignas(kVectorBytes) typename Codec::Entry table[kEntries];

  const GpuOutput& output = arguments.output;
  const Conversion& conversion = arguments.conversion;
  if (Codec::kHasTable && threadIdx.x >= kThreads - kEntries) {
    table[threadIdx.x % kEntries] =
        static_cast<typename Codec::Entry>(conversion.table[threadIdx.x % kEntries]);
  }
  const std::uint32_t first_packet = blockIdx.x * arguments.packets_per_block;
  const std::uint32_t packets = min(arguments.packets_per_block, arguments.count - first_packet);
  if (threadIdx.x < round_up(packets, kWarp)) {
    const std::uint32_t index = first_packet + threadIdx.x;
    std::uint32_t& bytes = counts[threadIdx.x];
    if (const RawBatches& raw = arguments.raw; raw.count != 0) {
      const std::uint32_t buffer = raw.buffers[blockIdx.y];
      const std::uint64_t start = std::uint64_t{index} * raw.piece_bytes;
      jobs[threadIdx.x] = {
          raw.from + buffer * raw.stride + start,
          output.data + buffer * output.stride + std::uint64_t{index} * raw.piece_output_bytes};
      bytes = raw.batch_bytes - start < raw.piece_bytes ? raw.batch_bytes - start : raw.piece_bytes;
    } else if (arguments.moves == nullptr) {
      take_slot(arguments, index, threadIdx.x < packets, jobs[threadIdx.x], bytes);
    } else if (threadIdx.x < packets) {
      const Move move = arguments.moves[index];
      std::byte* to = output.data + move.piece_offset();
      if (!arguments.pieces) {
        output.owners[move.cell] = kPlacedByWindow;
        to = output.at(move.cell / output.slots, move.cell % output.slots);
      }
      jobs[threadIdx.x] = {move.samples, move.samples != to ? to : nullptr};
      bytes = move.piece_bytes();
    }
    bytes = Codec::samples_in(bytes, conversion);
  }
  __syncthreads();
  if (!arguments.pieces && output.slot_bytes % kSectorBytes != 0 && threadIdx.x < packets &&
      jobs[threadIdx.x].to != nullptr) {
    prefetch_if_shared(jobs[threadIdx.x].to);
    prefetch_if_shared(jobs[threadIdx.x].to + output.slot_bytes);
  }

  const std::uint32_t vectors = packets * arguments.vectors_per_packet;
  // Finds a vector's packet, and the index of its first sample, which is negative where the slot
  // starts inside the vector.
  const auto find = [&](std::uint32_t vector, Job& job, int& count) {
    const std::uint32_t packet = __umulhi(vector, arguments.vectors_reciprocal);
    job = jobs[packet];
    count = static_cast<int>(counts[packet]);
    const int skipped = static_cast<int>(reinterpret_cast<std::uintptr_t>(job.to) % kVectorBytes);
    return static_cast<int>(vector - packet * arguments.vectors_per_packet) * kSamples -
           skipped / kSampleBytes;
  };

  // Where a vector has little input, its loads alone keep too few bytes in flight. So each thread
  // also asks for one line of what the block will need next.
  constexpr std::uint32_t kStep = kThreads * kUnroll;
  constexpr std::uint32_t kVectorsPerLine = 128 * 8 / (kSamples * Codec::kInputBits);
  const auto fetch_ahead = [&](std::uint32_t vector) {
    if (vector >= vectors) return;
    Job job;
    int count;
    const int sample = find(vector, job, count);
    if (job.to == nullptr || sample < 0 || sample >= count) return;
    prefetch(job.from + Codec::bit_of(sample, conversion) / 8);
  };
  constexpr std::uint32_t kFetchSteps =
      kVectorsPerLine / kUnroll > 0 ? kVectorsPerLine / kUnroll : 1;
  constexpr bool kFetches = Codec::Input::kWords < 4;
  if (kFetches) fetch_ahead(threadIdx.x * kVectorsPerLine);

  // The samples to write for a packet of `count`, with its padding.
  const auto written = [&](int count) {
    return arguments.pieces ? count : static_cast<int>(output.slot_bytes / kSampleBytes);
  };
  // With less than a vector to write, every packet counts as short.
  const auto is_full = [&](int count) { return count >= kSamples && count == written(count); };
  bool any_short = false;
  for (std::uint32_t start = threadIdx.x, step = 0; start < vectors; start += kStep, ++step) {
    if (kFetches && step % kFetchSteps == kFetchSteps - 1)
      fetch_ahead((step + 1) * kStep + threadIdx.x * kVectorsPerLine);
    typename Codec::Input inputs[kUnroll];
    std::byte* targets[kUnroll];
#pragma unroll
    for (std::uint32_t i = 0; i < kUnroll; ++i) {
      targets[i] = nullptr;
      if (start + i * kThreads >= vectors) continue;
      Job job;
      int count;
      const int sample = find(start + i * kThreads, job, count);
      if (job.to != nullptr && sample >= 0 && sample + kSamples <= count) {
        Codec::load(inputs[i], job.from, sample, conversion);
        targets[i] = job.to + sample * kSampleBytes;
      } else {
        any_short |= !is_full(count);
      }
    }
#pragma unroll
    for (std::uint32_t i = 0; i < kUnroll; ++i) {
      if (targets[i] == nullptr) continue;
      const uint4 value = Codec::convert(inputs[i], conversion, table);
      __stcs(reinterpret_cast<uint4*>(targets[i]), value);
    }
  }

  const bool ragged = arguments.pieces || output.slot_bytes % kVectorBytes != 0;
  for (std::uint32_t end = threadIdx.x; ragged && end < 2 * packets; end += kThreads) {
    const Job job = jobs[end / 2];
    if (job.to != nullptr && is_full(static_cast<int>(counts[end / 2])))
      move_end<Codec>(arguments, job, counts[end / 2], end % 2 != 0, table);
  }

  // The edges of short packets, and the zeros after them.
  for (std::uint32_t vector = threadIdx.x; any_short && vector < vectors; vector += kThreads) {
    Job job;
    int count;
    const int sample = find(vector, job, count);
    if (job.to == nullptr || is_full(count) || (sample >= 0 && sample + kSamples <= count))
      continue;
    if (sample >= count && sample + kSamples <= written(count)) {
      *reinterpret_cast<uint4*>(job.to + sample * kSampleBytes) = uint4{};
    } else {
      move_edge(conversion, job, count, max(sample, 0), min(sample + kSamples, written(count)));
    }
  }
}

/// A block takes one unplaced packet at a time.
__global__ void examine_kernel(const __grid_constant__ MoveArguments arguments, Unplaced* list) {
  const Speculation& speculation = arguments.speculation;
  const std::uint32_t count = min(speculation.summaries->listed, kMostUnplaced);
  for (std::uint32_t i = blockIdx.x; i < count; i += gridDim.x) {
    Unplaced packet = speculation.unplaced[i];
    if (packet.reason == Unplaced::Reason::taken) {
      const std::byte* const slot = speculation.find_occupant(arguments.output, packet);
      const Located copy = speculation.layout.locate(speculation.packets[packet.packet]);
      const bool differs = copy.bytes != speculation.packet_size ||
                           !holds_samples(slot, copy.samples, copy.bytes, arguments.conversion,
                                          threadIdx.x, blockDim.x);
      packet.differs = __syncthreads_or(differs ? 1 : 0);
    }
    if (threadIdx.x == 0) list[i] = packet;
  }
}

/// One warp for each run, and one lane for each stripe.
__global__ void summary_kernel(SpeculationSummary* stripes, std::uint32_t span,
                               SpeculationSummary* total) {
  static_assert(kSummaryStripes == kWarp);
  const std::uint32_t batch = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  const bool writes = threadIdx.x % kWarp == 0;
  SpeculationSummary& stripe = stripes[threadIdx.x % kWarp];
  if (batch >= span) return;
  const RunSummary run = stripe.runs[batch];
  stripe.runs[batch] = {};
  const RunSummary merged{warp_max(run.first_packet_inverted), warp_max(run.last_packet),
                          warp_max(run.lowest_slot_inverted), warp_max(run.highest_slot),
                          warp_sum(run.count)};
  if (writes) total->runs[batch] = merged;
  if (batch != 0) return;
  const std::uint32_t malformed = warp_sum(stripe.malformed);
  const std::uint32_t irregular = warp_max(stripe.irregular);
  const std::uint32_t padded = warp_sum(stripe.padded);
  const std::uint32_t too_long = warp_max(stripe.too_long);
  const std::uint32_t listed = warp_sum(stripe.listed);
  stripe.malformed = stripe.padded = stripe.too_long = stripe.irregular = stripe.listed = 0;
  if (writes) {
    total->listed = listed;
    total->malformed = malformed;
    total->padded = padded;
    total->too_long = too_long;
    total->irregular = irregular;
  }
}

/// One thread for each slot; a warp zeroes its absent slots together.
__global__ void finalize_kernel(const GpuOutput output,
                                const __grid_constant__ Finalization finalize) {
  const std::uint32_t buffer = finalize.buffers[blockIdx.y];
  const std::uint32_t slot = blockIdx.x * kThreads + threadIdx.x;
  const std::uint32_t lane = threadIdx.x % kWarp;
  bool absent = false;
  if (slot < output.slots) {
    std::uint32_t& owner = output.owners[buffer * output.slots + slot];
    const std::size_t in_masks = buffer * output.mask_stride + slot;
    absent = finalize.host_masks != nullptr ? finalize.host_masks[in_masks] == 0
                                            : !finalize.unverified.is_present(owner);
    output.masks[in_masks] = absent ? 0 : 1;
    if (absent || finalize.mode == FinalizeMode::deliver) owner = 0;
  }
  if (finalize.mode != FinalizeMode::deliver) return;

  for (std::uint32_t gaps = __ballot_sync(kAllLanes, absent); gaps != 0; gaps &= gaps - 1) {
    const auto [first, bytes] =
        finalize.extents.of(slot - lane + __ffs(static_cast<int>(gaps)) - 1);
    zero_by_warp(output.at(buffer, 0) + first, bytes);
  }
}

__global__ void probe_kernel() {}

__global__ void locate_kernel(const Layout layout, const Packet* packets, std::uint32_t count,
                              Located* located) {
  const std::uint32_t index = blockIdx.x * kThreads + threadIdx.x;
  if (index < count) located[index] = layout.locate(packets[index]);
}

/// One warp for each packet.
__global__ void gather_kernel(bool from_udp_payload, const Packet* packets, std::uint32_t count,
                              Datagram* datagrams, std::byte* headers, std::uint32_t stride,
                              std::uint32_t bytes_of_long) {
  const std::uint32_t index = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  if (index >= count) return;
  Datagram datagram = find_datagram(packets[index], from_udp_payload);
  std::byte* const copy = headers + std::size_t{index} * stride;
  const std::uint32_t bytes =
      min(datagram.size < kLongPacketBytes ? stride : bytes_of_long, datagram.size);
  for (std::uint32_t i = threadIdx.x % kWarp; i < bytes; i += kWarp) copy[i] = datagram.data[i];
  if (threadIdx.x % kWarp != 0) return;
  datagram.header = copy;
  if (datagram.size >= 4) datagram.copied_last_word = load_be32(datagram.data + datagram.size - 4);
  datagrams[index] = datagram;
}

using MoveKernel = void (*)(MoveArguments);

template <std::uint32_t kBits, std::uint32_t kOutputBytes>
MoveKernel fixed_kernel(const Conversion& conversion) {
  if constexpr (kBits <= 4 && kOutputBytes == 1) {
    return move_kernel<ByteTableCodec<kBits>>;
  } else {
    if constexpr (kBits >= 8 && kBits <= 16 && (kOutputBytes == 2 || kOutputBytes == 4)) {
      using Codec = ToFloatCodec<kBits, kOutputBytes>;
      if (Codec::suits(conversion)) return move_kernel<Codec>;
    }
    return move_kernel<FixedCodec<kBits, kOutputBytes>>;
  }
}

template <std::uint32_t kOutputBytes>
MoveKernel kernel_to(const Conversion& conversion) {
  if (conversion.has_padded_words) return move_kernel<PaddedWordCodec<kOutputBytes>>;
  switch (conversion.has_exponents || conversion.low_pixel_bits != 0 ? 0 : conversion.input_bits) {
    case 2:
      return fixed_kernel<2, kOutputBytes>(conversion);
    case 4:
      return fixed_kernel<4, kOutputBytes>(conversion);
    case 8:
      return fixed_kernel<8, kOutputBytes>(conversion);
    case 12:
      return fixed_kernel<12, kOutputBytes>(conversion);
    case 16:
      return fixed_kernel<16, kOutputBytes>(conversion);
    case 24:
      return fixed_kernel<24, kOutputBytes>(conversion);
    case 32:
      return fixed_kernel<32, kOutputBytes>(conversion);
    default:
      return move_kernel<PackedCodec<kOutputBytes>>;
  }
}

MoveKernel kernel_for(const Conversion& conversion) {
  if (!conversion.converts) return move_kernel<CopyCodec>;
  if (conversion.output_bytes == 1) return kernel_to<1>(conversion);
  if (conversion.output_bytes == 2) return kernel_to<2>(conversion);
  return conversion.output_bytes == 4 ? kernel_to<4>(conversion) : kernel_to<8>(conversion);
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 blocks, CudaStream stream,
            const Arguments&... arguments) {
  launch_blocks(kernel, blocks, kThreads, stream, arguments...);
}

/// `bytes` is the most that one packet writes.
void launch_move_kernel(MoveArguments& arguments, std::uint32_t bytes, CudaStream stream) {
  // A piece, or a slot that is not a whole number of vectors, may start inside one. The least of 2
  // keeps the reciprocal within 32 bits.
  const bool ragged = arguments.pieces || bytes % kVectorBytes != 0;
  const std::uint32_t vectors = std::max(2U, ceil_div(bytes, kVectorBytes) + (ragged ? 1 : 0));
  arguments.vectors_per_packet = vectors;
  // Long tiles hide the wait for a speculation; a small burst needs short ones to fill the GPU.
  const std::uint32_t most = std::max(1U, std::min(kThreads, arguments.count / kLeastBlocks));
  // The ends of ragged slots are written last, and their sectors should still be in the cache.
  const bool shares_sectors = arguments.pieces || bytes % kSectorBytes != 0;
  const std::uint32_t tile = shares_sectors ? kVectorsPerBlock / 2 : kVectorsPerBlock;
  arguments.packets_per_block = std::clamp(tile / vectors, 1U, most);
  arguments.vectors_reciprocal = arguments.packets_per_block == 1 ? 0 : UINT32_MAX / vectors + 1;
  launch(kernel_for(arguments.conversion),
         dim3(ceil_div(arguments.count, arguments.packets_per_block),
              std::max(arguments.raw.count, 1U)),
         stream, arguments);
}

}  // namespace

void load_kernels(const Conversion& conversion) {
  for (const void* kernel :
       {reinterpret_cast<const void*>(kernel_for(conversion)),
        reinterpret_cast<const void*>(summary_kernel),
        reinterpret_cast<const void*>(finalize_kernel),
        reinterpret_cast<const void*>(locate_kernel), reinterpret_cast<const void*>(gather_kernel),
        reinterpret_cast<const void*>(probe_kernel),
        reinterpret_cast<const void*>(examine_kernel)}) {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, kernel);
    cuda::check_launch();
  }
  load_small_kernels();
}

void launch_moves(const GpuOutput& output, const Conversion& conversion, const Move* moves,
                  std::uint32_t count, std::uint32_t longest_piece, CudaStream stream) {
  const bool pieces = longest_piece != 0;
  MoveArguments arguments{output, conversion, count, 0, 0, 0, moves, pieces, {}};
  launch_move_kernel(
      arguments,
      pieces ? conversion.samples_in(longest_piece) * conversion.output_bytes : output.slot_bytes,
      stream);
}

void launch_conversion(const GpuOutput& output, const Conversion& conversion, const RawBatches& raw,
                       CudaStream stream) {
  const auto count =
      static_cast<std::uint32_t>(ceil_div<std::uint64_t>(raw.batch_bytes, raw.piece_bytes));
  MoveArguments arguments{output, conversion, count, 0, 0, 0, nullptr, true, {}, raw};
  launch_move_kernel(arguments, raw.piece_output_bytes, stream);
}

void launch_probe(CudaStream stream) {
  constexpr std::uint32_t kProbeThreads = 256;
  launch_blocks(probe_kernel, 1, kProbeThreads, stream);
}

void launch_speculation(const GpuOutput& output, const Conversion& conversion,
                        const Speculation& speculation, std::uint32_t count, CudaStream stream) {
  MoveArguments arguments{output, conversion, count, 0, 0, 0, nullptr, false, speculation};
  launch_move_kernel(arguments, output.slot_bytes, stream);
}

void launch_examine(const GpuOutput& output, const Conversion& conversion,
                    const Speculation& speculation, Unplaced* list, CudaStream stream) {
  constexpr std::uint32_t kBlocks = 512;
  launch(examine_kernel, kBlocks, stream,
         MoveArguments{output, conversion, 0, 0, 0, 0, nullptr, false, speculation}, list);
}

void launch_summary(SpeculationSummary* stripes, std::uint32_t span, SpeculationSummary* total,
                    CudaStream stream) {
  launch(summary_kernel, ceil_div(span * kWarp, kThreads), stream, stripes, span, total);
}

void launch_finalize(const GpuOutput& output, const Finalization& finalize, CudaStream stream) {
  launch(finalize_kernel, dim3(ceil_div(output.slots, kThreads), finalize.count), stream, output,
         finalize);
}

void launch_locate(const Layout& layout, const Packet* packets, std::uint32_t count,
                   Located* located, CudaStream stream) {
  launch(locate_kernel, ceil_div(count, kThreads), stream, layout, packets, count, located);
}

void launch_gather(bool from_udp_payload, const Packet* packets, std::uint32_t count,
                   Datagram* datagrams, std::byte* headers, std::uint32_t stride,
                   std::uint32_t bytes_of_long, CudaStream stream) {
  launch(gather_kernel, ceil_div(count * kWarp, kThreads), stream, from_udp_payload, packets, count,
         datagrams, headers, stride, bytes_of_long);
}

}  // namespace gpuwire::detail
