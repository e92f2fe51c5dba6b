#include "memory/gpu_transfer.h"

namespace gpuwire::detail {
namespace {

/// Well inside the pitch that CUDA allows.
constexpr std::size_t kWidestStep = 1 << 24;

}  // namespace

GpuTransfer::GpuTransfer(int gpu, std::size_t piece_bytes)
    : gpu_(gpu),
      piece_bytes_(piece_bytes),
      staging_(kPieces * piece_bytes, {MemoryKind::host_pinned, gpu}) {}

void GpuTransfer::upload(std::byte* to, std::size_t bytes) {
  if (bytes == 0) return;
  const GpuScope scope(gpu_);
  cuda::copy(to, piece().data(), bytes, stream_.get());
  uploaded_[piece_].record(stream_.get());
  piece_ = (piece_ + 1) % kPieces;
  uploaded_[piece_].wait();
}

void GpuTransfer::add_row(Rows& rows, std::byte* to, std::span<const std::byte> row,
                          std::size_t to_stride, bool widens) {
  if (row.empty()) return;
  fetching_ = true;
  if (rows.count != 0 && (widens || row.size() == rows.width) &&
      to == rows.to + rows.count * to_stride) {
    const std::size_t width = std::max(rows.width, row.size());
    const std::size_t step = rows.count == 1 ? row.data() - rows.from : rows.from_stride;
    if (step >= width && step <= kWidestStep && row.data() == rows.from + rows.count * step) {
      rows.from_stride = step;
      rows.width = width;
      ++rows.count;
      return;
    }
  }
  start_rows(rows);
  rows = {to, row.data(), to_stride, row.size(), row.size(), 1};
}

void GpuTransfer::start_rows(Rows& rows) {
  if (rows.count == 0) return;
  const GpuScope scope(gpu_);
  cuda::copy_rows(rows.to, rows.to_stride, rows.from, rows.from_stride, rows.width, rows.count,
                  stream_.get());
  rows.count = 0;
}

void GpuTransfer::finish_fetching() {
  if (!fetching_) return;
  const GpuScope scope(gpu_);
  start_rows(heads_);
  start_rows(bodies_);
  stream_.synchronize();
  fetching_ = false;
}

}  // namespace gpuwire::detail
