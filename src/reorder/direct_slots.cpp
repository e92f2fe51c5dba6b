#include "reorder/direct_slots.h"

namespace gpuwire::detail {
namespace {

/// A surprise costs about as much as aiming saves on this many packets.
constexpr std::size_t kWorthwhileRun = 1024;
constexpr std::size_t kLongestPause = 65536;

}  // namespace

DirectSlots::DirectSlots(const Spec& spec, const Layout& layout, BatchPool& pool, Window& window,
                         PacketReader& reader, Mover& mover)
    : layout_(layout),
      extra_buffers_(spec.extra_buffers),
      pool_(pool),
      window_(window),
      reader_(reader),
      mover_(mover),
      ring_(pool.spec().buffers) {
  header_bytes = spec.header_bytes;
  slot_bytes = pool.format().slot_bytes;
  mover.set_reservations([this](std::int64_t batch) { return adopt(batch); });
}

std::optional<DirectSlots::InOrder> DirectSlots::next_in_order() const {
  const std::int64_t position = window_.highest() + 1;
  const std::int64_t first = window_.base() * window_.rows();
  if (!reader_.is_steady() || window_.accounts().packets() < 2 || position < first)
    return std::nullopt;
  return InOrder{position, window_.raw_at(position)};
}

void DirectSlots::prepare() {
  if (are_abandoned_) free_abandoned();
  if (is_aiming_) return;
  const auto next = are_abandoned_ || pause_left_ != 0 ? std::nullopt : next_in_order();
  if (next && spare_ == kNoBuffer) spare_ = mover_.take_idle();
  is_aiming_ = next && spare_ != kNoBuffer;
  if (!is_aiming_) return;
  next_ = *next;
  batch_end_ = next_.position;
  slot_bytes = pool_.slot_bytes();
}

DirectSlots::Reservation* DirectSlots::find(std::int64_t batch) {
  // They are in order, and nearly always the one wanted is at an end.
  if (oldest_ == newest_ || batch > reservation(newest_ - 1).batch) return nullptr;
  if (batch == reservation(newest_ - 1).batch) return &reservation(newest_ - 1);
  std::uint64_t number = oldest_;
  while (reservation(number).batch < batch) ++number;
  return reservation(number).batch == batch ? &reservation(number) : nullptr;
}

DirectSlots::Reservation* DirectSlots::reserve(std::int64_t batch) {
  // One that the window has is forgotten once its packets have all come.
  while (oldest_ != newest_ && reservation(oldest_).is_adopted &&
         (reservation(oldest_).batch + 1) * pool_.slots() <= window_.highest() + 1)
    ++oldest_;
  if (newest_ - oldest_ == extra_buffers_ - 1) return nullptr;
  const std::uint32_t buffer = mover_.take_idle();
  if (buffer == kNoBuffer) return nullptr;
  return &(reservation(newest_++) = {batch, buffer});
}

std::uint32_t DirectSlots::adopt(std::int64_t batch) {
  Reservation* const found = are_abandoned_ ? nullptr : find(batch);
  return found != nullptr && !std::exchange(found->is_adopted, true) ? found->buffer : kNoBuffer;
}

/// The buffer whose slots that batch's packets are aimed at, if any.
std::uint32_t DirectSlots::buffer_for(std::int64_t batch) {
  const Reservation* const found = find(batch);
  return found != nullptr ? found->buffer : kNoBuffer;
}

SlotTargets::Slots DirectSlots::aim(std::size_t ahead, std::size_t most) {
  const std::int64_t position = next_.position + static_cast<std::int64_t>(ahead);
  if (!is_aiming_) return {};
  const std::int64_t batch = position / pool_.slots();
  const auto slot = static_cast<std::size_t>(position % pool_.slots());
  std::uint32_t buffer = buffer_for(batch);
  // A NIC is given all of a batch's slots or none.
  if (buffer == kNoBuffer && slot == 0 &&
      (oldest_ == newest_ || batch > reservation(newest_ - 1).batch)) {
    if (const Reservation* const made = reserve(batch)) buffer = made->buffer;
  }
  if (buffer == kNoBuffer) return {};
  const std::size_t count = std::min(most, pool_.slots() - slot);
  find(batch)->posted += count;
  return {pool_.data(buffer) + slot * slot_bytes, count};
}

void DirectSlots::note_used(const std::byte* slot) {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(slot) - reinterpret_cast<std::uintptr_t>(pool_.data(0));
  if (offset >= pool_.stride() * pool_.spec().buffers) return;
  for (std::uint64_t number = oldest_; number < newest_; ++number) {
    Reservation& each = reservation(number);
    if (offset - each.buffer * pool_.stride() >= pool_.stride() || each.posted == 0) continue;
    --each.posted;
    return;
  }
}

bool DirectSlots::confirm(const Located& packet, bool is_scattered) {
  if (packet.samples == nullptr || packet.raw != next_.raw || packet.bytes > slot_bytes)
    return false;
  if (next_.position == batch_end_) {
    const std::int64_t batch = next_.position / pool_.slots();
    const std::uint32_t buffer = buffer_for(batch);
    batch_end_ = (batch + 1) * pool_.slots();
    next_slot_ = buffer == kNoBuffer
                     ? nullptr
                     : pool_.data(buffer) + next_.position % pool_.slots() * slot_bytes;
  }
  const auto offset = reinterpret_cast<std::uintptr_t>(packet.samples) -
                      reinterpret_cast<std::uintptr_t>(pool_.data(0));
  if (is_scattered && offset < pool_.stride() * pool_.spec().buffers) {
    if (packet.samples != next_slot_ || packet.bytes != slot_bytes) return false;
  } else if (next_slot_ != nullptr) {
    return false;  // The NIC will put another packet in its slot.
  }
  if (next_slot_ != nullptr) next_slot_ += slot_bytes;
  ++next_.position;
  next_.raw = next_.raw == layout_.max_raw ? 0 : next_.raw + 1;
  ++confirmed_;
  return true;
}

void DirectSlots::note_surprise() {
  pause_ =
      std::exchange(confirmed_, 0) >= kWorthwhileRun ? 0 : std::min(2 * pause_ + 8, kLongestPause);
  pause_left_ = pause_;
  stop_aiming();
}

void DirectSlots::stop_aiming() {
  if (!std::exchange(is_aiming_, false)) return;
  move_open_batch();
  are_abandoned_ = oldest_ != newest_;
}

/// The batch that is being filled has slots which the NIC will write, or has written with packets
/// that the stage has yet to read. It goes on in the spare buffer.
void DirectSlots::move_open_batch() {
  const std::int64_t batch = (window_.highest() + 1) / pool_.slots();
  Reservation* const open = find(batch);
  if (open == nullptr || !open->is_adopted) return;
  open->is_adopted = false;
  const GpuScope scope(pool_.spec().placement.gpu());
  mover_.commit();
  for (std::uint32_t slot = 0; slot < pool_.slots(); ++slot) {
    if (!window_.present(batch).contains(slot)) continue;
    const Arrival placed{.samples = pool_.data(open->buffer) + std::size_t{slot} * slot_bytes,
                         .bytes = slot_bytes};
    mover_.place({&placed, 1}, spare_, &slot);
  }
  mover_.commit();
  window_.replace_buffer(batch, std::exchange(spare_, kNoBuffer));
}

void DirectSlots::free_abandoned() {
  for (; oldest_ != newest_; ++oldest_) {
    const Reservation& first = reservation(oldest_);
    if (first.is_adopted) continue;
    if (first.posted != 0) return;
    const GpuScope scope(pool_.spec().placement.gpu());
    reader_.end_push();  // A packet that is being held may lie there.
    mover_.discard(first.buffer);
  }
  are_abandoned_ = false;
}

}  // namespace gpuwire::detail
