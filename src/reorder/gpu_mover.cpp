#include "reorder/gpu_mover.h"

#include <utility>

namespace gpuwire::detail {

GpuMover::GpuMover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience)
    : Mover(std::move(pool), conversion, patience) {
  const BatchPool::Spec& spec = this->pool().spec();
  const Placement device{MemoryKind::device, *spec.placement.gpu()};
  owners_ = Buffer(spec.buffers * spec.slots * sizeof(std::uint32_t), device);
  shelves_ = Buffer(std::size_t{Window::kMaxSuspects} * kMaxPacketSize, device);
  lists_ = Buffer(kLists * kListLength * sizeof(Move), {MemoryKind::host_pinned, device.affinity});
  host_mask_ = Buffer(spec.slots, {MemoryKind::host_pinned, device.affinity});
  deliveries_.reserve(kMaxSpan);
  spares_.reserve(spec.buffers);
  load_kernels(conversion);
  cuda::clear(owners_.data(), owners_.size(), stream_.get());
  stream_.synchronize();
}

GpuOutput GpuMover::output() const {
  return {.data = pool().data(0),
          .stride = pool().stride(),
          .masks = pool().mask(0),
          .mask_stride = pool().mask_stride(),
          .owners = owners_.as<std::uint32_t>().data(),
          .slots = pool().spec().slots,
          .slot_bytes = pool().slot_bytes()};
}

bool GpuMover::order_after(const GpuEvent& last_use) {
  last_use.block(stream_.get());
  for (const ClaimStream& lane : claim_streams_) last_use.block(lane.stream.get());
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

void GpuMover::place(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) {
  list()[listed_++] = {arrival.samples, arrival.bytes, buffer * pool().spec().slots + slot};
  if (listed_ < kListLength) return;
  commit();
  list_read_[list_].record(stream_.get());
  list_ = (list_ + 1) % kLists;
  list_read_[list_].wait();
  launched_ = listed_ = 0;
}

void GpuMover::deliver(const Delivery& delivery, const SlotSet& /*present*/) {
  deliveries_.push_back(delivery);
  if (deliveries_.size() == kMaxSpan) commit();
}

const std::byte* GpuMover::shelve(const Arrival& arrival, std::uint32_t shelf) {
  commit();  // A listed move may read what is on the shelf now.
  std::byte* to = shelves_.data() + std::size_t{shelf} * kMaxPacketSize;
  cuda::copy(to, arrival.samples, arrival.bytes, stream_.get());
  return to;
}

void GpuMover::commit() {
  if (listed_ > launched_) {
    launch_moves(output(), conversion(), list() + launched_, listed_ - launched_, stream_.get());
    launched_ = listed_;
    moved_since_claim_ = true;
  }
  if (deliveries_.empty()) return;
  Seal due{.mode = SealMode::deliver, .unverified = unverified_};
  for (const Delivery& delivery : deliveries_) due.buffers[due.count++] = delivery.buffer;
  seal(due);
  for (const Delivery& delivery : deliveries_) pool().publish(delivery, stream_.get());
  deliveries_.clear();
}

void GpuMover::seal(const Seal& seal) {
  if (seal.count == 0) return;
  // A claim in flight may put a late packet into these buffers, which the seal has to erase.
  for (const ClaimStream& lane : claim_streams_) {
    if (unverified_.count != 0) lane.idle.block(stream_.get());
  }
  launch_seal(output(), seal, stream_.get());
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
    order_after(moved_);
  }
  claim.tag = kTagBit | (unverified_.first + unverified_.count++);
  // If two claims meet in a slot, the later falls whichever was first there, so they need no order.
  ClaimStream& lane = claim_streams_[claim.tag % claim_streams_.size()];
  launch_claim(output(), conversion(), claim, count, lane.stream.get());
  lane.idle.record(lane.stream.get());
  return lane.idle;
}

void GpuMover::accept_claim() {
  ++unverified_.first;
  --unverified_.count;
}

void GpuMover::roll_back(Window& window) {
  Seal reserved{.mode = SealMode::roll_back, .unverified = unverified_};
  for (Reservation& reservation : reservations_) {
    if (reservation.buffer == kNoBuffer) continue;
    reserved.buffers[reserved.count++] = reservation.buffer;
    spares_.push_back(std::exchange(reservation.buffer, kNoBuffer));
  }
  seal(reserved);
  for (std::int64_t batch = window.base(); batch < window.base() + window.width(); ++batch) {
    const std::uint32_t buffer = window.buffer_of(batch);
    if (buffer == kNoBuffer) continue;
    seal({SealMode::roll_back, unverified_, 1, {buffer}});
    cuda::copy(host_mask_.data(), pool().mask(buffer), host_mask_.size(), stream_.get());
    stream_.synchronize();
    window.present(batch).assign(host_mask_.as<std::uint8_t>());
  }
  stream_.synchronize();
  unverified_ = {.first = unverified_.first + unverified_.count};
}

}  // namespace gpuwire::detail
