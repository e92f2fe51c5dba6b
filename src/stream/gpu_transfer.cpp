#include "stream/gpu_transfer.h"

namespace gpuwire::detail {
namespace {

/// Well inside the pitch that CUDA allows.
constexpr std::ptrdiff_t kWidestStep = 1 << 24;

}  // namespace

GpuTransfer::GpuTransfer(int gpu, std::size_t piece_bytes)
    : piece_bytes_(piece_bytes), staging_(kPieces * piece_bytes, {MemoryKind::host_pinned, gpu}) {}

void GpuTransfer::ship(std::byte* to, std::size_t bytes) {
  if (bytes == 0) return;
  cuda::copy(to, piece().data(), bytes, stream_.get());
  shipped_[piece_].record(stream_.get());
  piece_ = (piece_ + 1) % kPieces;
  shipped_[piece_].wait();
}

void GpuTransfer::fetch(std::byte* to, const Packet& packet, std::size_t to_stride) {
  if (packet.size == 0) return;
  fetching_ = true;
  if (rows_.count != 0 && packet.size == rows_.width && to == rows_.to + rows_.count * to_stride) {
    const std::ptrdiff_t step = packet.data - rows_.from;
    if (rows_.count == 1 && step >= packet.size && step <= kWidestStep) rows_.from_stride = step;
    if (packet.data == rows_.from + rows_.count * rows_.from_stride) {
      ++rows_.count;
      return;
    }
  }
  start_rows();
  rows_ = {to, packet.data, to_stride, packet.size, packet.size, 1};
}

void GpuTransfer::start_rows() {
  if (rows_.count == 0) return;
  cuda::copy_rows(rows_.to, rows_.to_stride, rows_.from, rows_.from_stride, rows_.width,
                  rows_.count, stream_.get());
  rows_.count = 0;
}

void GpuTransfer::finish_fetching() {
  if (!fetching_) return;
  start_rows();
  stream_.synchronize();
  fetching_ = false;
}

}  // namespace gpuwire::detail
