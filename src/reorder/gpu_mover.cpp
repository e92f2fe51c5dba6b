#include "reorder/gpu_mover.h"

#include <utility>

namespace gpuwire::detail {

GpuMover::GpuMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy)
    : Mover(pool, wait_policy, {MemoryKind::device, *pool->spec().placement.gpu()}) {
  const BatchPool::Spec& spec = pool->spec();
  const Placement device{MemoryKind::device, *spec.placement.gpu()};
  const Placement pinned{MemoryKind::host_pinned, device.affinity};
  owners_ = Buffer(spec.buffers * pool->slots() * sizeof(std::uint32_t), device);
  lists_ = Buffer(kLists * kListLength * sizeof(Move), pinned);
  host_mask_ = Buffer(pool->slots(), pinned);
  if (moves_pieces()) piece_masks_ = Buffer(spec.buffers * pool->mask_stride(), pinned);
  job_ring_ = Buffer(16 * kMostJobs * sizeof(SideJob), pinned);
  conflict_ = Buffer(sizeof(std::uint32_t), pinned);
  joins_.reserve(kMostJobs);
  jobs_before_.reserve(kMostJobs);
  jobs_after_.reserve(kMostJobs);
  deliveries_.reserve(kMaxSpan);
  spares_.reserve(spec.buffers);
  load_kernels(conversion());
  cuda::clear(owners_.data(), owners_.size(), stream_.get());
  stream_.synchronize();
}

void GpuMover::expect_pinned_packets() {
  constexpr std::size_t kMiB = std::size_t{1} << 20;
  // A stream with little room for batches is not fast enough to need it.
  const std::size_t output_bytes = pool().stride() * pool().spec().buffers;
  const std::size_t room = 56 * kMiB - std::min(hold_area().size(), 40 * kMiB);
  if (output_bytes >= 8 * kMiB && !uploader_)
    uploader_.emplace(*pool().spec().placement.gpu(), std::min(output_bytes, room) / kMiB * kMiB,
                      kListLength);
}

void GpuMover::start() {
  Mover::start();
  if (pool().format().types && pool().format().types->input_from_header) load_kernels(conversion());
}

GpuOutput GpuMover::output() const {
  return {.data = pool().data(0),
          .stride = pool().stride(),
          .masks = pool().mask(0),
          .mask_stride = pool().mask_stride(),
          .owners = owners_.as<std::uint32_t>().data(),
          .slots = pool().slots(),
          .slot_bytes = pool().slot_bytes()};
}

bool GpuMover::order_after(const GpuEvent& last_use) {
  last_use.block(stream_.get());
  for (const ClaimStream& claims : claim_streams_) last_use.block(claims.stream.get());
  return true;
}

std::uint32_t GpuMover::take_spare() {
  const std::uint32_t buffer = spares_.back();
  spares_.pop_back();
  return buffer;
}

std::uint32_t GpuMover::acquire(std::int64_t batch) {
  Reservation& reservation = reservations_[static_cast<std::uint64_t>(batch) % kMaxSpan];
  if (reservation.buffer != kNoBuffer && reservation.batch == batch) {
    return std::exchange(reservation.buffer, kNoBuffer);
  }
  return spares_.empty() ? Mover::acquire(batch) : take_spare();
}

std::uint32_t GpuMover::reserve(std::int64_t batch) {
  Reservation& reservation = reservations_[static_cast<std::uint64_t>(batch) % kMaxSpan];
  // One left by a batch that the window passed over is simply taken over.
  reservation.batch = batch;
  if (reservation.buffer == kNoBuffer) {
    reservation.buffer = spares_.empty() ? take(TimePoint{}) : take_spare();
  }
  return reservation.buffer;
}

Move* GpuMover::add_moves(std::size_t count) {
  if (listed_ + count > kListLength) {
    commit();
    list_read_[list_].record(stream_.get());
    list_ = (list_ + 1) % kLists;
    list_read_[list_].wait();
    launched_ = listed_ = 0;
  }
  return list() + std::exchange(listed_, listed_ + count);
}

void GpuMover::fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                          const std::uint32_t* slots) {
  const std::uint32_t first_cell = buffer * pool().slots();
  Move* move = add_moves(arrivals.size());
  for (const Arrival& arrival : arrivals)
    *move++ = {arrival.samples, arrival.bytes, first_cell + *slots++};
}

void GpuMover::move_pieces(std::span<const Piece> pieces) {
  Move* move = add_moves(pieces.size());
  std::uint32_t longest = longest_piece_;
  for (const Piece& piece : pieces) {
    longest = std::max(longest, piece.bytes);
    *move++ = Move::piece(piece.samples, piece.bytes, piece.offset);
  }
  longest_piece_ = longest;
}

void GpuMover::move_rows(const Rows& rows) {
  const auto& [samples, offset, bytes] = rows.first;
  for (std::uint32_t row = 0; row < rows.count;) {
    const std::uint32_t end = std::min<std::uint32_t>(rows.count, row + kListLength / 16);
    Move* move = add_moves(end - row);
    if (moves_pieces()) longest_piece_ = std::max(longest_piece_, bytes);
    for (; row < end; ++row) {
      const std::byte* const from = samples + row * rows.samples_step;
      *move++ = moves_pieces() ? Move::piece(from, bytes, offset + row * rows.offset_step)
                               : Move{from, bytes, rows.cell + row * rows.cell_step};
    }
  }
}

void GpuMover::add_job(const SideJob& job) {
  std::vector<SideJob>& jobs = job.kind == SideJob::Kind::compare ? jobs_after_
                               : job.kind == SideJob::Kind::join  ? joins_
                                                                  : jobs_before_;
  jobs.push_back(job);
  if (jobs.size() == kMostJobs) commit();
}

void GpuMover::launch_jobs(std::vector<SideJob>& jobs) {
  if (jobs.empty()) return;
  const std::span<SideJob> ring = job_ring_.as<SideJob>();
  if (jobs_in_ring_ + jobs.size() > ring.size()) {
    stream_.synchronize();
    jobs_in_ring_ = 0;
  }
  std::copy(jobs.begin(), jobs.end(), &ring[jobs_in_ring_]);
  launch_side_jobs(conversion(), &ring[jobs_in_ring_], static_cast<std::uint32_t>(jobs.size()),
                   conflict_.as<std::uint32_t>().data(), stream_.get());
  jobs_in_ring_ += jobs.size();
  jobs.clear();
}

void GpuMover::finalize(const Delivery& delivery, const SlotSet& present) {
  if (moves_pieces()) {
    pool().wait_until_produced(delivery.buffer);  // Its last finalization reads this mask.
    const auto mask = piece_masks_.as<std::uint8_t>().subspan(
        delivery.buffer * pool().mask_stride(), pool().slots());
    std::fill(mask.begin(), mask.end(), 1);
    for (std::size_t slot = 0; delivery.count < mask.size() && slot < mask.size(); ++slot)
      mask[slot] = present.contains(slot) ? 1 : 0;
  }
  deliveries_.push_back(delivery);
  if (deliveries_.size() == kMaxSpan) commit();
}

void GpuMover::commit() {
  launch_jobs(joins_);
  launch_jobs(jobs_before_);
  while (listed_ > launched_) {
    const std::span<Move> rest(list() + launched_, listed_ - launched_);
    const auto count = static_cast<std::uint32_t>(uploader_ ? uploader_->upload(rest, stream_.get())
                                                            : rest.size());
    launch_moves(output(), conversion(), rest.data(), count, longest_piece_, stream_.get());
    if (uploader_) uploader_->end_use(stream_.get());
    launched_ += count;
    moved_since_claim_ = true;
  }
  longest_piece_ = 0;
  launch_jobs(jobs_after_);
  if (deliveries_.empty()) return;
  Finalization due{.mode = FinalizeMode::deliver, .unverified = unverified_};
  for (const Delivery& delivery : deliveries_) due.buffers[due.count++] = delivery.buffer;
  finalize(due);
  for (const Delivery& delivery : deliveries_) {
    for (const ShortSlot& each : pool().notes(delivery.buffer).short_slots) {
      auto* const in_mask = reinterpret_cast<std::byte*>(pool().mask(delivery.buffer) + each.slot);
      jobs_after_.push_back({nullptr, in_mask, 1, SideJob::Kind::zero});
      if (jobs_after_.size() == kMostJobs) launch_jobs(jobs_after_);
    }
  }
  launch_jobs(jobs_after_);
  for (const Delivery& delivery : deliveries_) pool().publish(delivery, stream_.get());
  deliveries_.clear();
}

void GpuMover::finalize(Finalization finalize) {
  if (finalize.count == 0) return;
  finalize.extents = pool().extents();
  finalize.host_masks = moves_pieces() ? piece_masks_.as<std::uint8_t>().data() : nullptr;
  // A claim in flight may put a late packet into these buffers, which the finalization has to
  // erase.
  for (const ClaimStream& claims : claim_streams_) {
    if (unverified_.count != 0) claims.idle.block(stream_.get());
  }
  launch_finalize(output(), finalize, stream_.get());
}

void GpuMover::mark() {
  commit();
  GpuEvent& event = mark_events_[marks_ % kMarks];
  if (marks_ - passed_ == kMarks) {
    event.wait();
    ++passed_;
  }
  event.record(stream_.get());
  ++marks_;
}

std::uint64_t GpuMover::passed() {
  while (passed_ < marks_ && mark_events_[passed_ % kMarks].done()) ++passed_;
  return passed_;
}

void GpuMover::drain() {
  commit();
  stream_.synchronize();
  passed_ = marks_;
}

const GpuEvent& GpuMover::launch(Claim& claim, std::uint32_t count) {
  if (std::exchange(moved_since_claim_, false)) {
    moved_.record(stream_.get());
    for (const ClaimStream& claims : claim_streams_) moved_.block(claims.stream.get());
  }
  claim.tag = kTagBit | (unverified_.first + unverified_.count++);
  // If two claims meet in a slot, the later falls whichever was first there, so they need no order.
  ClaimStream& claims = claim_streams_[claim.tag % claim_streams_.size()];
  launch_claim(output(), conversion(), claim, count, claims.stream.get());
  claims.idle.record(claims.stream.get());
  return claims.idle;
}

void GpuMover::accept_claim() {
  ++unverified_.first;
  --unverified_.count;
}

void GpuMover::roll_back(Window& window) {
  Finalization reserved{.mode = FinalizeMode::roll_back, .unverified = unverified_};
  for (Reservation& reservation : reservations_) {
    if (reservation.buffer == kNoBuffer) continue;
    reserved.buffers[reserved.count++] = reservation.buffer;
    spares_.push_back(std::exchange(reservation.buffer, kNoBuffer));
  }
  finalize(reserved);
  for (std::int64_t batch = window.base(); batch < window.base() + window.width(); ++batch) {
    const std::uint32_t buffer = window.buffer_of(batch);
    if (buffer == kNoBuffer) continue;
    finalize(Finalization{FinalizeMode::roll_back, unverified_, 1, {buffer}});
    cuda::copy(host_mask_.data(), pool().mask(buffer), host_mask_.size(), stream_.get());
    stream_.synchronize();
    window.present(batch).assign(host_mask_.as<std::uint8_t>());
  }
  stream_.synchronize();
  unverified_ = {.first = unverified_.first + unverified_.count};
}

}  // namespace gpuwire::detail
