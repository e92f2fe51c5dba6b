#include "reorder/cpu_mover.h"

#include <cstring>

namespace gpuwire::detail {
namespace {

/// Buffers are used in rotation. In a larger pool each has left the cache before its next use, and
/// ordinary stores would first read every line back from memory.
constexpr std::size_t kLargestCachedPool = std::size_t{32} << 20;

}  // namespace

CpuMover::CpuMover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience)
    : Mover(std::move(pool), conversion, patience),
      kernel_(cpu_kernel()),
      bypass_cache_(this->pool().stride() * this->pool().spec().buffers > kLargestCachedPool),
      shelves_(std::size_t{Window::kMaxSuspects} * kMaxPacketSize, {.prefault = false}) {}

void CpuMover::place(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) {
  std::byte* to = pool().data(buffer) + std::size_t{slot} * pool().slot_bytes();
  // Shuffled slots miss the TLB, and a store that does so holds up all those behind it. Touching
  // the page early hides that. The line before the slot is not one that will bypass the cache.
  __builtin_prefetch(to - 64, 0, 0);
  if (placed_ - moved_ == pending_.size()) move_oldest();
  pending_[placed_++ % pending_.size()] = {arrival.samples, to, arrival.bytes};
}

void CpuMover::commit() {
  while (moved_ < placed_) move_oldest();
}

void CpuMover::mark() {
  commit();
  ++marks_;
}

void CpuMover::move_oldest() {
  const auto [from, to, bytes] = pending_[moved_++ % pending_.size()];
  const std::size_t slot_bytes = pool().slot_bytes();
  const std::uint32_t count = conversion().samples_in(bytes);
  kernel_(conversion(), from, count, to, bypass_cache_);
  const std::size_t written = std::size_t{count} * conversion().output_bytes;
  if (written < slot_bytes) std::memset(to + written, 0, slot_bytes - written);
}

void CpuMover::deliver(const Delivery& delivery, const SlotSet& present) {
  commit();
  if (!delivery.withheld) {
    const std::size_t slot_bytes = pool().slot_bytes();
    const std::size_t slots = pool().spec().slots;
    std::uint8_t* mask = pool().mask(delivery.buffer);
    std::memset(mask, 1, slots);
    for (std::size_t slot = 0; delivery.count < slots && slot < slots; ++slot) {
      if (present.contains(slot)) continue;
      mask[slot] = 0;
      std::memset(pool().data(delivery.buffer) + slot * slot_bytes, 0, slot_bytes);
    }
  }
  // Non-temporal stores are not ordered by the release in publish().
  if (bypass_cache_) finish_cpu_stores();
  pool().publish(delivery, std::nullopt);
}

const std::byte* CpuMover::shelve(const Arrival& arrival, std::uint32_t shelf) {
  commit();  // A pending move may read what is on the shelf now.
  std::byte* to = shelves_.data() + std::size_t{shelf} * kMaxPacketSize;
  std::memcpy(to, arrival.samples, arrival.bytes);
  return to;
}

}  // namespace gpuwire::detail
