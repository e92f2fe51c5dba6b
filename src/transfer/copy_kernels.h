#pragma once

// The transfer engine's kernels. copy_kernels.cu has them, or copy_kernels_absent.cpp in a build
// without CUDA.

#include <cstddef>
#include <cstdint>

#include "base/host_device.h"
#include "memory/cuda.h"

namespace gpuwire::detail {

using cuda::CopySpan;

/// As many as travel in the launch itself. A longer list has to be in pinned or device memory.
constexpr std::uint32_t kInlineSpans = 64;

/// Divides numbers below 2^31 by a multiplication, as Granlund and Montgomery describe.
struct Divisor {
  static Divisor of(std::uint32_t value) {
    std::uint32_t shift = 0;
    while (std::uint64_t{1} << shift < value) ++shift;
    const std::uint64_t excess = (std::uint64_t{1} << shift) - value;
    return {value, static_cast<std::uint32_t>((excess << 32) / value + 1), shift};
  }
  GPUWIRE_HD std::uint32_t divide(std::uint32_t number) const {
    return (static_cast<std::uint32_t>(std::uint64_t{number} * factor >> 32) + number) >> shift;
  }

  std::uint32_t value;
  std::uint32_t factor;
  std::uint32_t shift;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): kernels cannot use std::array.

/// Pieces of one size on a grid. A kernel works out their addresses, and copies them in units.
struct CopyGrid {
  static constexpr unsigned kMostAxes = 8;
  static constexpr unsigned kTileUnits = 1024;  ///< A block copies these at once.

  struct Side {
    GPUWIRE_HD std::uint64_t index_at(unsigned axis, std::uint32_t place) const {
      if (axis != indexed_axis) return place;
      return index_bytes == 4 ? static_cast<const std::uint32_t*>(indices)[place]
                              : static_cast<const std::uint64_t*>(indices)[place];
    }

    std::uint64_t address;  ///< Sums wrap around.
    const void* indices;
    std::uint32_t indexed_axis;  ///< kMostAxes for none.
    std::uint32_t index_bytes;
    std::uint64_t strides[kMostAxes];
  };

  GPUWIRE_HD std::uint64_t tiles() const {
    return ceil_div<std::uint64_t>(std::uint64_t{pieces} * units.value, kTileUnits);
  }

  /// Adds to each pair of addresses the place of that piece, whose number it uses up.
  template <unsigned kCount>
  GPUWIRE_HD void locate(std::uint32_t (&numbers)[kCount], std::uint64_t (&targets)[kCount],
                         std::uint64_t (&sources)[kCount]) const {
    for (unsigned axis = rank; axis-- > 0;) {
      const Divisor length = lengths[axis];
      for (unsigned i = 0; i < kCount; ++i) {
        const std::uint32_t rest = length.divide(numbers[i]);
        const std::uint32_t place = numbers[i] - rest * length.value;
        numbers[i] = rest;
        targets[i] += to.index_at(axis, place) * to.strides[axis];
        sources[i] += from.index_at(axis, place) * from.strides[axis];
      }
    }
  }

  Side to;
  Side from;
  std::uint64_t first_tile;  ///< Among those of all the grids of its launch.
  std::uint32_t pieces;
  std::uint32_t rank;
  std::uint32_t unit_bytes;  ///< 1, 2, 4 or 16.
  Divisor units;             ///< In a piece.
  Divisor lengths[kMostAxes];
};

// NOLINTEND(modernize-avoid-c-arrays)

/// A word to store after the data. Null for none.
struct SignalStore {
  std::uint64_t* word = nullptr;
  std::uint64_t value = 0;
};

/// What the last block does. Without a flag, it does nothing.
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
                 unsigned most_blocks, const CopyEnd& end, CudaStream stream);
/// The grids and their indices are in device memory.
void launch_grid_copy(const CopyGrid* grids, std::uint32_t count, std::uint64_t tiles,
                      unsigned most_blocks, const CopyEnd& end, CudaStream stream);
/// Holds `stream` until `flag` has reached `turn`, or for `timeout_ns`.
void launch_hold(const std::uint32_t* flag, std::uint32_t turn, std::uint64_t timeout_ns,
                 CudaStream stream);

}  // namespace gpuwire::detail
