#include "reorder/overlap.h"

#include <cstring>

namespace gpuwire::detail {
namespace {

struct Pitched {
  std::byte* first;
  std::size_t pitch;
};

void copy_pitched(Pitched to, Pitched from, std::size_t width, std::size_t rows,
                  std::optional<CudaStream> stream) {
  if (stream)
    return cuda::copy_rows(to.first, to.pitch, from.first, from.pitch, width, rows, *stream);
  for (std::size_t row = 0; row < rows; ++row)
    std::memcpy(to.first + row * to.pitch, from.first + row * from.pitch, width);
}

/// A stream may yet announce that its samples are pairs.
std::size_t most_sample_bytes(const StreamFormat& format) {
  return format.types ? bits_of(format.types->output_type) / 4 : 1;
}

}  // namespace

Overlap::Overlap(std::uint32_t samples, const StreamFormat& format, std::size_t batch_bytes,
                 std::size_t buffers, const Placement& placement)
    : samples_(samples),
      tail_bytes_(samples_ * format.grid.cells * most_sample_bytes(format)),
      stride_(round_up<std::size_t>(batch_bytes + tail_bytes_, 256)),
      copies_(stride_ * buffers, placement),
      tail_(tail_bytes_, placement) {
  if (!placement.gpu()) return;
  const GpuScope scope(placement.gpu());
  tail_filled_.emplace();
  if (placement.kind != MemoryKind::device) return;
  const GpuStream stream;
  cuda::clear(data(buffers - 1), stride_, stream.get());
}

std::vector<std::size_t> Overlap::shape_of(const BatchLayout& layout) const {
  std::vector<std::size_t> shape = layout.mask_shape;
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(layout.format.time_axis));
  shape.push_back(samples_ + layout.format.grid.rows * layout.shape.back());
  return shape;
}

bool Overlap::fill(std::uint32_t buffer, const std::byte* batch, const BatchLayout& layout,
                   const BatchHeader& header, bool is_whole, std::optional<CudaStream> stream) {
  const Grid& grid = layout.format.grid;
  const std::size_t slot = layout.slot_bytes;
  const std::size_t own = grid.rows * slot;
  const std::size_t before = samples_ * layout.sample_bytes;
  const Pitched copy{data(buffer), before + own};
  const Pitched tail{tail_.data(), before};
  const bool follows =
      !header.follows_resync && last_id_ && static_cast<std::uint64_t>(header.id) - *last_id_ == 1;
  last_id_ = header.id;
  if (stream) tail_filled_->block(*stream);
  if (!follows) {
    real_samples_ = 0;
    stream ? cuda::clear(tail.first, tail_bytes_, *stream)
           : void(std::memset(tail.first, 0, tail_bytes_));
  }
  copy_pitched(copy, tail, before, grid.cells, stream);
  auto* const first = const_cast<std::byte*>(batch);
  if (grid.inner_cells == 1)
    copy_pitched({copy.first + before, copy.pitch}, {first, own}, own, grid.cells, stream);
  for (std::uint32_t cell = 0; grid.inner_cells != 1 && cell < grid.cells; ++cell) {
    copy_pitched({copy.first + cell * copy.pitch + before, slot},
                 {first + grid.slot(0, cell) * slot, grid.inner_cells * slot}, slot, grid.rows,
                 stream);
  }
  copy_pitched(tail, {copy.first + own, copy.pitch}, before, grid.cells, stream);
  if (stream) tail_filled_->record(*stream);
  return std::exchange(real_samples_, is_whole ? real_samples_ + own / layout.sample_bytes : 0) >=
         samples_;
}

}  // namespace gpuwire::detail
