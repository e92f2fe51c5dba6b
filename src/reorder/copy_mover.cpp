#include "reorder/copy_mover.h"

#include <bit>
#include <cstring>

#include "base/prefetch.h"

namespace gpuwire::detail {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
/// A call for a copy takes the host about as long as this many bytes take at 100 Gb/s.
constexpr std::uint64_t kBytesPerCopy = 48 << 10;
constexpr std::size_t kFreeCopies = 8;  ///< So many are made however short they are.
/// Up to this many bytes, a copy engine is as fast as a kernel on an idle GPU.
constexpr std::uint64_t kFewBytes = 256 << 10;
constexpr std::int64_t kLongestPitch = INT32_MAX;
constexpr std::uint32_t kLongestMove = 4096;  ///< One warp copies each.
/// Listing fewer rows one by one takes less time than their share of a launch.
constexpr std::uint32_t kLeastLongRows = 32;
constexpr std::size_t kZeroBytes = kMiB;

const std::byte* shifted(const std::byte* at, std::uintptr_t shift) {
  return std::bit_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(at) + shift);
}

/// Whether 2D copies are faster than a kernel even on an idle GPU. They are for a few bytes, and
/// for many rows of about 1 KiB, whose headers would be a tenth of an upload. Narrower rows slow
/// them.
bool copies_beat_idle_gpu(std::span<const Rows> list, std::uint64_t bytes) {
  const auto is_about_1_kib = [](const Rows& rows) {
    return rows.first.bytes >= 1000 && rows.first.bytes <= 1500;
  };
  return (bytes <= kFewBytes && list.size() <= 2) ||
         (list.size() <= bytes / (kMiB / 2) && std::ranges::all_of(list, is_about_1_kib));
}

}  // namespace

CopyMover::CopyMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy,
                     std::optional<CudaStream> stream)
    : GpuMover(pool, wait_policy, stream),
      has_batches_on_device_(pool->spec().placement.kind == MemoryKind::device) {
  const BatchPool::Spec& spec = pool->spec();
  const Placement pinned{MemoryKind::host_pinned, *spec.placement.gpu()};
  ones_ = Buffer(pool->mask_stride(), pinned);
  std::memset(ones_.data(), 1, ones_.size());
  zeros_ = Buffer(std::min(kZeroBytes, pool->stride()), pinned);
  host_masks_ = Buffer(spec.buffers * pool->mask_stride(), pinned);
  gaps_.reserve(kFreeCopies + pool->stride() / kBytesPerCopy + 1);
  sources_.reserve(RowList::kMostRows + ScatterList::kMostGroups);
  long_rows_.reserve(kMostRowCopies);
  // A stream with little room for batches is not fast enough to need an uploader.
  const std::size_t output_bytes = pool->stride() * spec.buffers;
  const std::size_t room = 56 * kMiB - std::min(hold_area().size(), 40 * kMiB);
  if (output_bytes >= 8 * kMiB)
    uploader_.emplace(pinned.affinity, std::min(output_bytes, room) / kMiB * kMiB,
                      sources_.capacity());
}

template <class PieceOf>
void CopyMover::add_pieces(std::size_t count, PieceOf piece_of) {
  if (!moves_.has_room(count) || !scattered_.has_room(count)) commit();
  if (moves_.is_scattered() && count > 1 && piece_of(0).bytes <= kLongestMove)
    return scattered_.add(count, piece_of);
  for (std::size_t i = 0; i < count; ++i) moves_.add(piece_of(i));
}

void CopyMover::fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                           const std::uint32_t* slots) {
  const std::uint64_t batch = buffer * target().stride;
  const std::uint64_t slot_bytes = target().slot_bytes;
  add_pieces(arrivals.size(), [=](std::size_t i) {
    return SamplePiece{arrivals[i].samples, batch + slots[i] * slot_bytes, arrivals[i].bytes};
  });
}

void CopyMover::move_pieces(std::span<const SamplePiece> pieces) {
  add_pieces(pieces.size(), [=](std::size_t i) { return pieces[i]; });
}

void CopyMover::move_rows(const Rows& rows, std::uint32_t /*cell*/, std::uint32_t /*cell_step*/) {
  if (!moves_.has_room(1)) commit();
  moves_.add(rows);
}

void CopyMover::add_job(const SideJob& job) {
  if (job.kind != SideJob::Kind::copy) return GpuMover::add_job(job);
  if (!holds_.has_room(1)) commit();
  holds_.add(
      SamplePiece{job.from, static_cast<std::uint64_t>(job.to - hold_area().data()), job.bytes});
}

std::uint64_t CopyMover::passed() {
  probe_.check();
  return GpuMover::passed();
}

void CopyMover::launch_listed() {
  pinned_.forget();  // The caller of a ManualReorder may free its packets between two pushes.
  launch_rows(holds_, {}, hold_area().data(), true);
  launch_rows(moves_, scattered_.groups(), target().data,
              has_batches_on_device_ || pool().spec().converts_whole_batches);
  scattered_.clear();
}

void CopyMover::launch_rows(RowList& list, std::span<const ScatterList::Group> scattered,
                            std::byte* to, bool is_to_device) {
  std::vector<Rows>& rows = list.rows();
  const std::uint64_t bytes = list.take_bytes();
  if (is_to_device && scattered.empty() && rows.size() <= kFreeCopies + bytes / kBytesPerCopy &&
      (copies_beat_idle_gpu(rows, bytes) || !probe_.finds_gpu_idle()))
    std::erase_if(rows, [&](const Rows& each) { return try_copy_engine(each, to); });
  sources_.clear();
  for (const Rows& each : rows) {
    sources_.push_back({each.is_rising() ? each.source() : std::span<const std::byte>(),
                        each.bytes(), each.first.bytes});
  }
  for (const ScatterList::Group& each : scattered)
    sources_.push_back({each.source, each.sample_bytes, each.longest});
  for (std::size_t next = 0; next < sources_.size();) {
    const std::size_t end =
        uploader_ ? next + uploader_->upload(std::span(sources_).subspan(next), pinned_, stream())
                  : sources_.size();
    for (; next < end; ++next) {
      next < rows.size() ? list_for_kernel(rows[next], sources_[next].shift, to)
                         : list_for_kernel(scattered[next - rows.size()], sources_[next].shift, to);
    }
    launch_kernels(to);
    has_launched_kernel_ = true;
    if (uploader_) uploader_->end_use(stream());
  }
  rows.clear();
}

bool CopyMover::try_copy_engine(const Rows& rows, std::byte* to) {
  const auto& [samples, offset, bytes] = rows.first;
  if (bytes == 0) return true;
  if (!rows.is_rising() ||
      std::max<std::int64_t>(rows.samples_step, rows.offset_step) > kLongestPitch)
    return false;
  if (pinned_.find(rows.source()).empty()) {
    // Two packets of different allocations look like rows too.
    const Rows second{{samples + rows.samples_step, offset + rows.offset_step, bytes}};
    if (rows.count != 2 || pinned_.find({samples, bytes}).empty() || !try_copy_engine(second, to))
      return false;
    return try_copy_engine({rows.first}, to);
  }
  probe_.check();  // Many copies take so long that the probe would otherwise show nothing.
  if (rows.count == 1) {
    cuda::copy(to + offset, samples, bytes, stream());
  } else {
    cuda::copy_rows(to + offset, rows.offset_step, samples, rows.samples_step, bytes, rows.count,
                    stream());
  }
  return true;
}

void CopyMover::list_for_kernel(Rows rows, std::uintptr_t shift, std::byte* to) {
  rows.first.samples = shifted(rows.first.samples, shift);
  if (rows.count >= kLeastLongRows && rows.first.bytes <= kLongestMove) {
    if (long_rows_.size() == kMostRowCopies) launch_kernels(to);
    return long_rows_.push_back(rows);
  }
  for (std::uint32_t start = 0; start < rows.first.bytes; start += kLongestMove) {
    const std::uint32_t bytes = std::min(kLongestMove, rows.first.bytes - start);
    for (std::uint32_t row = 0; row < rows.count; ++row) {
      add_kernel_moves(1, bytes, to)[0] =
          Move::piece(rows.first.samples + start + row * rows.samples_step, bytes,
                      rows.first.offset + start + row * rows.offset_step);
    }
  }
}

void CopyMover::list_for_kernel(const ScatterList::Group& group, std::uintptr_t shift,
                                std::byte* to) {
  Move* next = add_kernel_moves(group.moves.size(), group.longest, to);
  for (const Move& move : group.moves) {
    prefetch_beyond(next);
    *next++ = {shifted(move.samples, shift), move.bytes, move.cell};
  }
}

Move* CopyMover::add_kernel_moves(std::size_t count, std::uint32_t longest, std::byte* to) {
  if (room_in_list() < count) {
    launch_kernels(to);
    begin_list();
  }
  longest_move_ = std::max(longest_move_, longest);
  return add_moves(count);
}

void CopyMover::launch_kernels(std::byte* to) {
  if (!long_rows_.empty()) launch_row_copies(to, long_rows_, stream());
  long_rows_.clear();
  if (const std::span<const Move> moves = take_moves(); !moves.empty()) {
    launch_copies(to, moves.data(), static_cast<std::uint32_t>(moves.size()),
                  std::exchange(longest_move_, 0), stream());
  }
}

void CopyMover::finalize(const Delivery& delivery, const SlotSet& present) {
  if (!delivery.withheld) pool().list_gaps(delivery, present);
  GpuMover::finalize(delivery, present);
}

void CopyMover::launch_deliveries(std::span<const Delivery> deliveries) {
  for (const Delivery& delivery : deliveries) {
    if (delivery.withheld) continue;
    const BatchGaps gaps = pool().gaps(delivery.buffer);
    // A copy would wait behind all the uploads, and hold up the kernels that free their ring.
    if (has_batches_on_device_ && gaps.kept_bytes == nullptr && !has_launched_kernel_) {
      cuda::copy(gaps.mask, ones_.data(), gaps.slots, stream());
    } else if (pool().spec().converts_whole_batches && gaps.kept_bytes != nullptr) {
      continue;  // The pool deals with the gaps, after the conversion.
    } else if (!has_batches_on_device_ || has_launched_kernel_ ||
               !try_gaps_by_copy_engine(delivery.buffer)) {
      launch_gaps(gaps, stream());
    }
  }
  has_launched_kernel_ = false;
}

/// False, doing nothing, if there are too many.
bool CopyMover::try_gaps_by_copy_engine(std::uint32_t buffer) {
  const BatchGaps batch = pool().gaps(buffer);
  const std::size_t most = kFreeCopies + batch.extents.batch_bytes / kBytesPerCopy;
  std::uint8_t* const mask = &host_masks_.as<std::uint8_t>()[buffer * pool().mask_stride()];
  gaps_.clear();
  for (std::uint32_t slot = 0; slot < batch.slots; ++slot) {
    const std::uint32_t kept = batch.kept_bytes[slot];
    mask[slot] = kept == BatchGaps::kPresent ? 1 : 0;
    if (kept == BatchGaps::kPresent) continue;
    const auto [first, bytes] = batch.extents.of(slot);
    for (std::uint32_t at = kept; at < bytes;) {
      if (gaps_.empty() || gaps_.back().first + gaps_.back().bytes != first + at ||
          gaps_.back().bytes == zeros_.size())
        gaps_.push_back({first + at, 0});
      if (gaps_.size() > most) return false;
      const auto more = std::min<std::uint32_t>(bytes - at, zeros_.size() - gaps_.back().bytes);
      gaps_.back().bytes += more;
      at += more;
    }
  }
  for (const auto& [first, bytes] : gaps_) {
    probe_.check();
    cuda::copy(batch.data + first, zeros_.data(), bytes, stream());
  }
  cuda::copy(batch.mask, mask, batch.slots, stream());
  return true;
}

}  // namespace gpuwire::detail
