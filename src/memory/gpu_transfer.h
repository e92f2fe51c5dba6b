#pragma once

#include <array>
#include <span>

#include "memory/buffer.h"
#include "memory/gpu.h"

namespace gpuwire::detail {

/// The copies by which packets reach their slots when either end is device memory.
class GpuTransfer {
 public:
  /// `gpu` must be current. `piece_bytes` is 0 if nothing comes from the host.
  GpuTransfer(int gpu, std::size_t piece_bytes);

  GpuStream& stream() { return stream_; }

  /// Pinned memory to gather packets in.
  std::span<std::byte> piece() const {
    return {staging_.data() + piece_ * piece_bytes_, piece_bytes_};
  }
  /// Starts copying the piece's first bytes, and moves on to a free piece.
  void upload(std::byte* to, std::size_t bytes);

  /// Copies a packet that is in device memory. Packets at even steps share one copy, as wide as the
  /// longest, so each must have that much room at both ends.
  void fetch(std::byte* to, std::span<const std::byte> packet, std::size_t to_stride) {
    add_row(bodies_, to, packet, to_stride, true);
  }
  /// The same for the part of a packet that a NIC has put in pinned memory. It is never widened.
  void fetch_head(std::byte* to, std::span<const std::byte> head, std::size_t to_stride) {
    add_row(heads_, to, head, to_stride, false);
  }
  /// Waits until what was fetched has arrived.
  void finish_fetching();

 private:
  static constexpr std::size_t kPieces = 4;

  struct Rows {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    std::size_t to_stride = 0;
    std::size_t from_stride = 0;
    std::size_t width = 0;
    std::size_t count = 0;
  };

  void add_row(Rows& rows, std::byte* to, std::span<const std::byte> row, std::size_t to_stride,
               bool widens);
  void start_rows(Rows& rows);

  int gpu_;
  std::size_t piece_bytes_;
  Buffer staging_;
  std::array<GpuEvent, kPieces> uploaded_;
  std::size_t piece_ = 0;
  Rows heads_;
  Rows bodies_;
  bool fetching_ = false;
  GpuStream stream_;
};

}  // namespace gpuwire::detail
