#pragma once

#include <array>
#include <span>
#include <vector>

#include "memory/buffer.h"
#include "memory/gpu.h"
#include "reorder/pinned_ranges.h"

namespace gpuwire::detail {

/// Brings packets that lie end to end in pinned memory to the GPU with a copy engine, so that the
/// kernel reads them from there. A kernel that reads over PCIe itself is slower, and takes
/// multiprocessors from the application for as long as the transfer lasts.
class PacketUploader {
 public:
  /// Memory with the samples of some packets.
  struct Source {
    std::span<const std::byte> memory;  ///< Empty if it is not to be uploaded.
    std::uint64_t sample_bytes = 0;
    std::uint32_t packet_bytes = 0;
    std::uintptr_t shift = 0;  ///< From a packet to its copy; 0 if it has none.
  };

  /// That GPU must be current for every call.
  PacketUploader(int gpu, std::size_t bytes, std::size_t most_sources);

  /// Takes some sources from the front of the list, and returns how many. Those that are worth it
  /// get a copy, which `stream` waits for. Launch what reads them, and then call end_use().
  std::size_t upload(std::span<Source> list, PinnedRanges& pinned, CudaStream stream);
  void end_use(CudaStream stream);

 private:
  static constexpr std::size_t kMostStretches = 32;
  static constexpr std::size_t kMostUploads = 64;

  /// Packets in order of address, with little between them.
  struct Stretch {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    std::size_t sample_bytes = 0;
    std::uintptr_t shift = 0;
  };
  struct Upload {
    std::uint64_t start = 0;  ///< In bytes that have gone through the ring.
    GpuEvent read;
  };

  std::size_t find_stretches(std::span<const Source> list);
  bool copy_stretch(Stretch& stretch, PinnedRanges& pinned);

  Buffer ring_;
  std::uint64_t cursor_ = 0;
  std::array<Stretch, kMostStretches + 1> stretches_;  ///< The last is for sources in none.
  std::size_t stretch_count_ = 0;
  std::vector<std::uint8_t> stretch_of_source_;
  std::array<Upload, kMostUploads> uploads_;
  std::uint64_t started_ = 0;
  std::uint64_t awaited_ =
      0;  ///< The copies that follow wait until so many uploads have been read.
  bool is_in_use_ = false;
  GpuEvent copied_;
  GpuStream stream_;
};

}  // namespace gpuwire::detail
