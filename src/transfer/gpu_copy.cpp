#include "transfer/gpu_copy.h"

#include <algorithm>
#include <cstring>

#include "transfer/index_scan.h"

namespace gpuwire::detail {
namespace {

static_assert(CopyGrid::kMostAxes == Group::kMostAxes);

constexpr std::uint64_t kLeastLongSpan = 16384;

enum class Means { spans, grid, engines };

/// Kernels wait for the application's own, and copy engines do not. But each of their copies costs
/// microseconds, and within a GPU they are slower than a kernel.
std::uint64_t least_bytes_for_engines(OtherMemory other_memory) {
  return other_memory == OtherMemory::device   ? std::uint64_t{32} << 20
         : other_memory == OtherMemory::pinned ? std::uint64_t{256} << 10
                                               : std::uint64_t{16} << 10;
}

/// Whether one 2D copy can take the group's last axis.
bool has_rows(const Group& group) {
  const unsigned last = group.rank - 1;
  const auto has_pitch = [&](const Group::Side& side) {
    return !side.indices_of(last) && side.strides[last] >= group.piece_bytes &&
           side.strides[last] <= INT32_MAX;
  };
  return group.sizes == nullptr && has_pitch(group.local) && has_pitch(group.remote);
}

/// The widest that keeps every access aligned.
std::uint32_t unit_bytes_of(const Group& group, const std::byte* remote) {
  std::uint64_t bits = group.piece_bytes;
  for (const auto& [side, data] :
       {std::pair(&group.local, static_cast<const std::byte*>(group.local_data)),
        std::pair(&group.remote, remote)}) {
    std::uint64_t first = reinterpret_cast<std::uintptr_t>(data) + side->offset;
    for (unsigned axis = 0; axis < group.rank; ++axis) {
      const IndexPointer indices = side->indices_of(axis);
      std::uint64_t steps = 1;
      // Indices may be plain offsets, which are aligned although their stride is not.
      if (indices && side->strides[axis] % 16 != 0) {
        first += indices[0] * side->strides[axis];
        steps = 16;
        for (std::size_t i = 0; i < group.lengths[axis]; ++i) steps |= indices[i] - indices[0];
      }
      bits |= (steps & -steps) * side->strides[axis];
    }
    bits |= first;
  }
  return bits % 16 == 0 ? 16 : bits % 4 == 0 ? 4 : bits % 2 == 0 ? 2 : 1;
}

Means means_for(const Group& group, const std::byte* remote, const GpuCopy::Way& way) {
  constexpr std::uint64_t kLeastRowBytes = 256;
  constexpr std::uint64_t kLeastGrid = 16;
  if (way.other_memory == OtherMemory::pageable) return Means::engines;  // No kernel can reach it.
  const std::uint64_t for_engines = least_bytes_for_engines(way.other_memory);
  if (group.sizes != nullptr || group.piece_bytes >= std::min<std::uint64_t>(for_engines, 1 << 20))
    return Means::spans;
  if (way.other_memory != OtherMemory::device && has_rows(group) &&
      group.piece_bytes >= kLeastRowBytes &&
      group.piece_bytes * group.lengths[group.rank - 1] >= 4 * for_engines)
    return Means::engines;
  // Only the kernel for spans copies whole vectors between addresses that are not aligned.
  return way.has_few_pieces || group.count < kLeastGrid ||
                 (group.piece_bytes >= 1024 && unit_bytes_of(group, remote) != 16)
             ? Means::spans
             : Means::grid;
}

std::size_t bytes_before_spans(const GpuCopy::Room& room) {
  return room.indices * sizeof(std::uint64_t) + room.groups * sizeof(CopyGrid);
}

}  // namespace

GpuCopy::Room GpuCopy::Room::for_pieces(std::size_t pieces) {
  return {pieces, 1, pieces > kFewPieces ? 2 * pieces : 0};
}

bool GpuCopy::needs_kernel(Group group, OtherMemory other_memory) {
  group.pack_remote(0);
  return group.mean_piece_bytes() < least_bytes_for_engines(other_memory) &&
         means_for(group, nullptr, {other_memory, true}) != Means::engines;
}

void GpuCopy::count(const Group& group, const std::byte* remote, const Way& way, Room& room) {
  const Means means = means_for(group, remote, way);
  (means == Means::spans ? room.spans : room.groups) += means == Means::spans ? group.count : 1;
  if (means != Means::grid) return;
  for (const Group::Side* side : {&group.local, &group.remote})
    room.indices += side->indices ? group.lengths[side->indexed_axis] : 1;
}

GpuCopy::GpuCopy(CompletionFlagPool& pool, int gpu, const Room& room)
    : completion_(pool.take(gpu)),
      launched_(completion_->read()),
      multiprocessors_(cuda::count_multiprocessors(gpu)),
      room_(room) {
  grids_.reserve(room.groups);
  dma_copies_.reserve(room.groups);
  if (room.spans <= kInlineSpans && room.indices == 0) {
    few_spans_.resize(room.spans);
    spans_ = few_spans_;
    return;
  }
  // The second half of the spans is for cut_long_spans().
  const std::size_t bytes = bytes_before_spans(room) + 2 * room.spans * sizeof(CopySpan);
  pinned_lists_ = Buffer(bytes, {MemoryKind::host_pinned, gpu});
  if (room.indices != 0 || 2 * room.spans > kFewPieces)
    device_lists_ = Buffer(bytes, {MemoryKind::device, gpu});
  spans_ = {reinterpret_cast<CopySpan*>(pinned_lists_.data() + bytes_before_spans(room)),
            2 * room.spans};
}

GpuCopy::Room GpuCopy::free_room() const {
  return {room_.spans - span_count_, room_.groups - grids_.size() - dma_copies_.size(),
          room_.indices - index_bytes_ / sizeof(std::uint64_t)};
}

void GpuCopy::discard() {
  span_count_ = longest_span_ = span_bytes_ = index_bytes_ = tiles_ = 0;
  grids_.clear();
  dma_copies_.clear();
}

void GpuCopy::add(const Group& group, std::byte* remote, const Way& way) {
  way_ = way;
  switch (means_for(group, remote, way)) {
    case Means::spans:
      return add_spans(group, remote);
    case Means::grid:
      return add_grid(group, remote);
    case Means::engines:
      return dma_copies_.push_back({group, remote});
  }
}

/// Neighbours are joined only within a group, since CUDA refuses a copy that runs from one
/// allocation into the next.
void GpuCopy::add_spans(const Group& group, std::byte* remote) {
  // The loop's state is in locals. In members, each turn would wait for the last one's stores.
  CopySpan* next = spans_.data() + span_count_;
  std::byte* const local = group.local_data;
  const bool is_write = way_.is_write;
  Piece ends{UINT64_MAX, UINT64_MAX};
  std::uint64_t longest = longest_span_;
  group.for_each_piece([&](const Piece& piece) {
    if (piece.local_offset == ends.local_offset && piece.remote_offset == ends.remote_offset) {
      longest = std::max(longest, next[-1].bytes += piece.bytes);
    } else {
      std::byte* const here = local + piece.local_offset;
      std::byte* const there = remote + piece.remote_offset;
      *next++ = {is_write ? there : here, is_write ? here : there, piece.bytes};
      longest = std::max(longest, piece.bytes);
    }
    ends = {piece.local_offset + piece.bytes, piece.remote_offset + piece.bytes};
  });
  span_count_ = next - spans_.data();
  longest_span_ = longest;
  span_bytes_ += group.bytes;
}

CopyGrid::Side GpuCopy::list_side(const Group& group, const Group::Side& side,
                                  const std::byte* data) {
  CopyGrid::Side listed{reinterpret_cast<std::uintptr_t>(data) + side.offset,
                        device_lists_.data() + index_bytes_, CopyGrid::kMostAxes, 4};
  std::ranges::copy(side.strides, std::begin(listed.strides));
  if (!side.indices) return listed;
  listed.indexed_axis = side.indexed_axis;
  const std::size_t count = group.lengths[side.indexed_axis];
  std::byte* const list = pinned_lists_.data() + index_bytes_;
  // Writing them is much of a request's time, so they are cut to 32 bits if that loses nothing.
  if (side.indices.width() == sizeof(std::uint32_t) ||
      !try_to_narrow({static_cast<const std::uint64_t*>(side.indices.data()), count},
                     std::uint64_t{1} << 32, reinterpret_cast<std::uint32_t*>(list))) {
    listed.index_bytes = side.indices.width();
    std::memcpy(list, side.indices.data(), count * listed.index_bytes);
  }
  index_bytes_ += round_up<std::size_t>(count * listed.index_bytes, sizeof(std::uint64_t));
  return listed;
}

void GpuCopy::add_grid(const Group& group, const std::byte* remote) {
  const std::uint32_t unit_bytes = unit_bytes_of(group, remote);
  CopyGrid grid{.to = list_side(group, group.local, group.local_data),
                .from = list_side(group, group.remote, remote),
                .first_tile = tiles_,
                .pieces = static_cast<std::uint32_t>(group.count),
                .rank = group.rank,
                .unit_bytes = unit_bytes,
                .units = Divisor::of(static_cast<std::uint32_t>(group.piece_bytes / unit_bytes))};
  if (way_.is_write) std::swap(grid.to, grid.from);
  std::ranges::transform(std::span(group.lengths).first(group.rank), std::begin(grid.lengths),
                         Divisor::of);
  tiles_ += grid.tiles();
  grids_.push_back(grid);
}

void GpuCopy::start_rows(const DmaCopy& copy, CudaStream stream) const {
  const Group& group = copy.group;
  const auto start = [&](const Piece& first, std::uint64_t local_pitch, std::uint64_t remote_pitch,
                         std::uint64_t rows) {
    std::pair to(group.local_data + first.local_offset, local_pitch);
    std::pair from(copy.remote + first.remote_offset, remote_pitch);
    if (way_.is_write) std::swap(to, from);
    if (rows == 1) return cuda::copy(to.first, from.first, first.bytes, stream);
    cuda::copy_rows(to.first, to.second, from.first, from.second, first.bytes, rows, stream);
  };
  if (!has_rows(group))
    return group.for_each_piece([&](const Piece& piece) { start(piece, 0, 0, 1); });
  const unsigned last = group.rank - 1;
  Group first_rows = group;
  first_rows.count /= std::exchange(first_rows.lengths[last], 1);
  first_rows.remote.is_packed = false;
  first_rows.for_each_piece([&](const Piece& first) {
    start(first, group.local.strides[last], group.remote.strides[last], group.lengths[last]);
  });
}

/// Leaves in the list what is for the kernel.
void GpuCopy::start_long_spans(CudaStream stream) {
  const std::uint64_t least = least_bytes_for_engines(way_.other_memory);
  if (longest_span_ < least) return;
  const auto long_spans = std::ranges::partition(
      spans_.first(span_count_), [least](const CopySpan& span) { return span.bytes < least; });
  cuda::copy_all(long_spans, stream);
  span_count_ -= long_spans.size();
  longest_span_ = span_bytes_ = 0;
  for (const CopySpan& span : spans_.first(span_count_)) {
    longest_span_ = std::max(longest_span_, span.bytes);
    span_bytes_ += span.bytes;
  }
}

/// The kernel gives each span the same number of warps, so one that is far longer than the others
/// would finish late. Cutting at no less than the mean at most doubles their number.
void GpuCopy::cut_long_spans() {
  const auto most =
      round_up<std::uint64_t>(ceil_div<std::uint64_t>(span_bytes_, span_count_), kLeastLongSpan);
  if (longest_span_ <= 2 * most) return;
  for (CopySpan& span : spans_.first(span_count_)) {
    while (span.bytes > most) {
      spans_[span_count_++] = {span.to, span.from, most};
      span = {span.to + most, span.from + most, span.bytes - most};
    }
  }
  longest_span_ = most;
}

void GpuCopy::launch_grids(unsigned most_blocks, const CopyEnd& end, CudaStream stream) {
  const std::size_t bytes = grids_.size() * sizeof(CopyGrid);
  std::memcpy(pinned_lists_.data() + index_bytes_, grids_.data(), bytes);
  cuda::copy(device_lists_.data(), pinned_lists_.data(), index_bytes_ + bytes, stream);
  launch_grid_copy(reinterpret_cast<const CopyGrid*>(device_lists_.data() + index_bytes_),
                   static_cast<std::uint32_t>(grids_.size()), tiles_, most_blocks, end, stream);
}

void GpuCopy::launch(CudaStream stream, const SignalStore& signal) {
  const auto forget = [](GpuCopy* copy) { copy->discard(); };
  const std::unique_ptr<GpuCopy, decltype(forget)> at_the_end(this, forget);
  for (const DmaCopy& copy : dma_copies_) start_rows(copy, stream);
  start_long_spans(stream);
  if (span_count_ > kInlineSpans) cut_long_spans();

  // These leave the application's kernels half of each multiprocessor, or most of the GPU.
  const unsigned most_blocks = way_.other_memory == OtherMemory::device ? 4 * multiprocessors_ : 32;
  const CopyEnd end{completion_->blocks_done, completion_->flag, completion_->next_turn(), signal};
  if (!grids_.empty()) launch_grids(most_blocks, span_count_ == 0 ? end : CopyEnd{}, stream);
  if (span_count_ != 0 || (grids_.empty() && signal.word != nullptr)) {
    const CopySpan* list = spans_.data();
    // The kernel reads a list from pinned memory, unless that would take longer than the copy.
    if (span_count_ > kFewPieces) {
      std::byte* const uploaded = device_lists_.data() + bytes_before_spans(room_);
      cuda::copy(uploaded, list, span_count_ * sizeof(CopySpan), stream);
      list = reinterpret_cast<const CopySpan*>(uploaded);
    }
    launch_copy(list, static_cast<std::uint32_t>(span_count_), longest_span_, most_blocks, end,
                stream);
  } else if (grids_.empty()) {
    cuda::write_word(end.flag, end.turn, stream);
  }
  launched_ = end.turn;
}

}  // namespace gpuwire::detail
