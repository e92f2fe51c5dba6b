#include "reorder/copy_mover.h"

#include <cstring>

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
constexpr std::size_t kZeroBytes = kMiB;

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
  // A stream with little room for batches is not fast enough to need an uploader.
  const std::size_t output_bytes = pool->stride() * spec.buffers;
  const std::size_t room = 56 * kMiB - std::min(hold_area().size(), 40 * kMiB);
  if (output_bytes >= 8 * kMiB)
    uploader_.emplace(pinned.affinity, std::min(output_bytes, room) / kMiB * kMiB);
}

void CopyMover::fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                           const std::uint32_t* slots) {
  if (!moves_.has_room(arrivals.size())) commit();
  const std::uint64_t batch = buffer * target().stride;
  const std::uint64_t slot_bytes = target().slot_bytes;
  for (const Arrival& arrival : arrivals)
    moves_.add(SamplePiece{arrival.samples, batch + *slots++ * slot_bytes, arrival.bytes});
}

void CopyMover::move_pieces(std::span<const SamplePiece> pieces) {
  if (!moves_.has_room(pieces.size())) commit();
  for (const SamplePiece& piece : pieces) moves_.add(piece);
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
  launch_rows(holds_, hold_area().data(), true);
  launch_rows(moves_, target().data,
              has_batches_on_device_ || pool().spec().converts_whole_batches);
}

void CopyMover::launch_rows(RowList& list, std::byte* to, bool is_to_device) {
  std::vector<Rows>& rows = list.rows();
  const std::uint64_t bytes = list.take_bytes();
  if (is_to_device && rows.size() <= kFreeCopies + bytes / kBytesPerCopy &&
      ((bytes <= kFewBytes && rows.size() <= 2) || !probe_.finds_gpu_idle()))
    std::erase_if(rows, [&](const Rows& each) { return try_copy_engine(each, to); });
  for (std::span<Rows> rest = rows; !rest.empty();) {
    const std::size_t count = uploader_ ? uploader_->upload(rest, pinned_, stream()) : rest.size();
    launch_kernel(rest.first(count), to);
    has_launched_kernel_ = true;
    if (uploader_) uploader_->end_use(stream());
    rest = rest.subspan(count);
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
  if (rows.count == 1) {
    cuda::copy(to + offset, samples, bytes, stream());
  } else {
    cuda::copy_rows(to + offset, rows.offset_step, samples, rows.samples_step, bytes, rows.count,
                    stream());
  }
  return true;
}

void CopyMover::launch_kernel(std::span<const Rows> list, std::byte* to) {
  std::uint32_t longest = 0;
  const auto launch = [&] {
    const std::span<const Move> moves = take_moves();
    if (!moves.empty())
      launch_copies(to, moves.data(), static_cast<std::uint32_t>(moves.size()), longest, stream());
  };
  for (const Rows& rows : list) {
    for (std::uint32_t start = 0; start < rows.first.bytes; start += kLongestMove) {
      const std::uint32_t bytes = std::min(kLongestMove, rows.first.bytes - start);
      longest = std::max(longest, bytes);
      const std::byte* samples = rows.first.samples + start;
      std::uint64_t offset = rows.first.offset + start;
      for (std::size_t left = rows.count; left != 0;) {
        if (room_in_list() == 0) {
          launch();
          begin_list();
        }
        const std::size_t count = std::min(left, room_in_list());
        for (Move& move : std::span(add_moves(count), count)) {
          move = Move::piece(samples, bytes, offset);
          samples += rows.samples_step;
          offset += rows.offset_step;
        }
        left -= count;
      }
    }
  }
  launch();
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
  for (const auto& [first, bytes] : gaps_)
    cuda::copy(batch.data + first, zeros_.data(), bytes, stream());
  cuda::copy(batch.mask, mask, batch.slots, stream());
  return true;
}

}  // namespace gpuwire::detail
