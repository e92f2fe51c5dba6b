#include "reorder/cpu_mover.h"

#include <cstring>
#include <utility>

namespace gpuwire::detail {
namespace {

/// Buffers are used in rotation. In a larger pool each has left the cache before its next use, and
/// ordinary stores would first read every line back from memory.
constexpr std::size_t kLargestCachedPool = std::size_t{32} << 20;
constexpr std::size_t kBytesAtATime = 8192;
/// A packet up to this long is fetched while the window works on those behind it.
constexpr std::uint32_t kLongestFetched = 512;

}  // namespace

CpuMover::CpuMover(std::shared_ptr<BatchPool> pool, const Conversion& conversion, Patience patience)
    : Mover(std::move(pool), conversion, patience),
      kernel_(cpu_kernel()),
      bypass_cache_(this->pool().stride() * this->pool().spec().buffers > kLargestCachedPool),
      shelves_(std::size_t{Window::kMaxSuspects} * kMaxPacketSize, {.prefault = false}) {}

void CpuMover::place(const Arrival& arrival, std::uint32_t buffer, std::uint32_t slot) {
  std::byte* to = pool().data(buffer) + std::size_t{slot} * pool().slot_bytes();
  if (arrival.bytes <= kLongestFetched) {
    for (std::uint32_t end = arrival.bytes; end > 32; end -= std::min(end, 64U))
      __builtin_prefetch(arrival.samples + end - 1, 0, 2);
  }
  pending_[waiting_++] = {arrival.samples, to, arrival.bytes};
  waiting_bytes_ += arrival.bytes;
  if (waiting_ == pending_.size() || waiting_bytes_ >= kBytesAtATime) commit();
}

void CpuMover::commit() {
  const std::size_t slot_bytes = pool().slot_bytes();
  const Conversion& how = conversion();
  waiting_bytes_ = 0;
  for (const auto& [from, to, bytes] : std::span(pending_).first(std::exchange(waiting_, 0))) {
    const std::uint32_t count = how.converts ? how.samples_in(bytes) : bytes;
    kernel_(how, from, count, to, bypass_cache_);
    const std::size_t written = std::size_t{count} * how.output_bytes;
    if (written < slot_bytes) std::memset(to + written, 0, slot_bytes - written);
  }
}

void CpuMover::mark() {
  commit();
  ++marks_;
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
