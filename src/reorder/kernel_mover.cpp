#include "reorder/kernel_mover.h"

#include <utility>

namespace gpuwire::detail {

KernelMover::KernelMover(const std::shared_ptr<BatchPool>& pool, WaitPolicy wait_policy,
                         std::optional<CudaStream> stream)
    : GpuMover(pool, wait_policy, stream) {
  const BatchPool::Spec& spec = pool->spec();
  const Placement device{MemoryKind::device, *spec.placement.gpu()};
  const Placement pinned{MemoryKind::host_pinned, device.affinity};
  owners_ = Buffer(spec.buffers * pool->slots() * sizeof(std::uint32_t), device);
  host_mask_ = Buffer(pool->slots(), pinned);
  if (moves_pieces()) piece_masks_ = Buffer(spec.buffers * pool->mask_stride(), pinned);
  spares_.reserve(spec.buffers);
  cuda::clear(owners_.data(), owners_.size(), stream_.get());
  stream_.synchronize();
}

GpuOutput KernelMover::output() const {
  return {.data = pool().data(0),
          .stride = pool().stride(),
          .masks = pool().mask(0),
          .mask_stride = pool().mask_stride(),
          .owners = owners_.as<std::uint32_t>().data(),
          .slots = pool().slots(),
          .slot_bytes = pool().slot_bytes()};
}

bool KernelMover::order_after(const GpuEvent& last_use) {
  for (const SpeculationStream& speculations : speculation_streams_)
    last_use.block(speculations.stream.get());
  return GpuMover::order_after(last_use);
}

std::uint32_t KernelMover::take_spare() {
  const std::uint32_t buffer = spares_.back();
  spares_.pop_back();
  return buffer;
}

std::uint32_t KernelMover::acquire(std::int64_t batch) {
  Reservation& reservation = reservations_[static_cast<std::uint64_t>(batch) % kMaxSpan];
  if (reservation.buffer != kNoBuffer && reservation.batch == batch) {
    return std::exchange(reservation.buffer, kNoBuffer);
  }
  return spares_.empty() ? Mover::acquire(batch) : take_spare();
}

std::uint32_t KernelMover::reserve(std::int64_t batch) {
  Reservation& reservation = reservations_[static_cast<std::uint64_t>(batch) % kMaxSpan];
  // One left by a batch that the window passed over is simply taken over.
  reservation.batch = batch;
  if (reservation.buffer == kNoBuffer) {
    reservation.buffer = spares_.empty() ? take(TimePoint{}) : take_spare();
  }
  return reservation.buffer;
}

Move* KernelMover::list_moves(std::size_t count) {
  if (count > room_in_list()) {
    commit();
    begin_list();
  }
  return add_moves(count);
}

void KernelMover::fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                             const std::uint32_t* slots) {
  const std::uint32_t first_cell = buffer * pool().slots();
  Move* move = list_moves(arrivals.size());
  for (const Arrival& arrival : arrivals)
    *move++ = {arrival.samples, arrival.bytes, first_cell + *slots++};
}

void KernelMover::move_pieces(std::span<const SamplePiece> pieces) {
  Move* move = list_moves(pieces.size());
  std::uint32_t longest = longest_piece_;
  for (const SamplePiece& piece : pieces) {
    longest = std::max(longest, piece.bytes);
    *move++ = Move::piece(piece.samples, piece.bytes, piece.offset);
  }
  longest_piece_ = longest;
}

void KernelMover::move_rows(const Rows& rows, std::uint32_t cell, std::uint32_t cell_step) {
  const auto& [samples, offset, bytes] = rows.first;
  for (std::uint32_t row = 0; row < rows.count;) {
    const std::uint32_t end = std::min<std::uint32_t>(rows.count, row + kListLength / 16);
    Move* move = list_moves(end - row);
    if (moves_pieces()) longest_piece_ = std::max(longest_piece_, bytes);
    for (; row < end; ++row) {
      const std::byte* const from = samples + row * rows.samples_step;
      *move++ = moves_pieces() ? Move::piece(from, bytes, offset + row * rows.offset_step)
                               : Move{from, bytes, cell + row * cell_step};
    }
  }
}

void KernelMover::finalize(const Delivery& delivery, const SlotSet& present) {
  if (moves_pieces()) {
    pool().wait_until_produced(delivery.buffer);  // Its last finalization reads this mask.
    const auto mask = piece_masks_.as<std::uint8_t>().subspan(
        delivery.buffer * pool().mask_stride(), pool().slots());
    std::fill(mask.begin(), mask.end(), 1);
    for (std::size_t slot = 0; delivery.count < mask.size() && slot < mask.size(); ++slot)
      mask[slot] = present.contains(slot) ? 1 : 0;
  }
  GpuMover::finalize(delivery, present);
}

void KernelMover::launch_listed() {
  const std::span<const Move> moves = take_moves();
  if (moves.empty()) return;
  launch_moves(output(), conversion(), moves.data(), static_cast<std::uint32_t>(moves.size()),
               std::exchange(longest_piece_, 0), stream());
  moved_since_speculation_ = true;
}

void KernelMover::launch_deliveries(std::span<const Delivery> deliveries) {
  Finalization due{.mode = FinalizeMode::deliver, .unverified = unverified_};
  for (const Delivery& delivery : deliveries) due.buffers[due.count++] = delivery.buffer;
  finalize(due);
  for (const Delivery& delivery : deliveries) {
    for (const ShortSlot& each : pool().notes(delivery.buffer).short_slots) {
      auto* const in_mask = reinterpret_cast<std::byte*>(pool().mask(delivery.buffer) + each.slot);
      add_late_job({nullptr, in_mask, 1, SideJob::Kind::zero});
    }
  }
}

void KernelMover::finalize(Finalization finalize) {
  if (finalize.count == 0) return;
  finalize.extents = pool().extents();
  finalize.host_masks = moves_pieces() ? piece_masks_.as<std::uint8_t>().data() : nullptr;
  // A speculation in flight may put a late packet into these buffers, which the finalization has to
  // erase.
  for (const SpeculationStream& speculations : speculation_streams_) {
    if (unverified_.count != 0) speculations.idle.block(stream_.get());
  }
  launch_finalize(output(), finalize, stream_.get());
}

const GpuEvent& KernelMover::launch(Speculation& speculation, std::uint32_t count) {
  if (std::exchange(moved_since_speculation_, false)) {
    moved_.record(stream_.get());
    for (const SpeculationStream& speculations : speculation_streams_)
      moved_.block(speculations.stream.get());
  }
  speculation.tag = kTagBit | (unverified_.first + unverified_.count++);
  // If two speculations meet in a slot, the later falls whichever was first there, so they need no
  // order.
  SpeculationStream& speculations =
      speculation_streams_[speculation.tag % speculation_streams_.size()];
  launch_speculation(output(), conversion(), speculation, count, speculations.stream.get());
  speculations.idle.record(speculations.stream.get());
  return speculations.idle;
}

void KernelMover::accept_speculation() {
  ++unverified_.first;
  --unverified_.count;
}

void KernelMover::roll_back(Window& window) {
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
