#pragma once

#include <array>
#include <span>

#include "gpuwire/packet.h"
#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// The copies by which packets reach a chunk when either end is device memory.
class GpuTransfer {
 public:
  /// `piece_bytes` is 0 if nothing comes from the host.
  GpuTransfer(int gpu, std::size_t piece_bytes);

  GpuStream& stream() { return stream_; }

  /// Pinned memory to gather packets in.
  std::span<std::byte> piece() const {
    return {staging_.data() + piece_ * piece_bytes_, piece_bytes_};
  }
  /// Starts copying the piece's first bytes, and moves on to a free piece.
  void ship(std::byte* to, std::size_t bytes);

  /// Copies a packet that is in device memory. Packets at even steps share one copy.
  void fetch(std::byte* to, const Packet& packet, std::size_t to_stride);
  /// Waits until what was fetched has arrived.
  void finish_fetching();

 private:
  static constexpr std::size_t kPieces = 4;

  void start_rows();

  std::size_t piece_bytes_;
  Buffer staging_;
  std::array<GpuEvent, kPieces> shipped_;
  std::size_t piece_ = 0;

  struct Rows {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    std::size_t to_stride = 0;
    std::size_t from_stride = 0;
    std::size_t width = 0;
    std::size_t count = 0;
  } rows_;
  bool fetching_ = false;
  GpuStream stream_;
};

}  // namespace gpuwire::detail
