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

CpuMover::CpuMover(std::shared_ptr<BatchPool> pool, WaitPolicy wait_policy)
    : Mover(std::move(pool), wait_policy, {.prefault = false}),
      bypass_cache_(this->pool().stride() * this->pool().spec().buffers > kLargestCachedPool) {}

void CpuMover::start() {
  Mover::start();
  converter_.set(conversion());
}

inline void CpuMover::defer(const std::byte* from, std::byte* to, std::uint32_t bytes) {
  if (bytes <= kLongestFetched) {
    for (std::uint32_t end = bytes; end > 32; end -= std::min(end, 64U))
      __builtin_prefetch(from + end - 1, 0, 2);
  }
  pending_[waiting_++] = {from, to, bytes};
  waiting_bytes_ += bytes;
  if (waiting_ == pending_.size() || waiting_bytes_ >= kBytesAtATime) commit();
}

void CpuMover::fill_slots(std::span<const Arrival> arrivals, std::uint32_t buffer,
                          const std::uint32_t* slots) {
  std::byte* const batch = pool().data(buffer);
  const std::size_t slot_bytes = pool().slot_bytes();
  for (const Arrival& arrival : arrivals) {
    std::byte* const slot = batch + *slots++ * slot_bytes;
    if (arrival.samples != slot) defer(arrival.samples, slot, arrival.bytes);
  }
}

void CpuMover::move_pieces(std::span<const SamplePiece> pieces) {
  std::byte* const data = pool().data(0);
  for (const SamplePiece& piece : pieces) defer(piece.samples, data + piece.offset, piece.bytes);
}

void CpuMover::move_rows(const Rows& rows, std::uint32_t /*cell*/, std::uint32_t /*cell_step*/) {
  std::byte* const to = pool().data(0) + rows.first.offset;
  for (std::uint32_t row = 0; row < rows.count; ++row)
    defer(rows.first.samples + row * rows.samples_step, to + row * rows.offset_step,
          rows.first.bytes);
}

void CpuMover::add_job(const SideJob& job) {
  if (job.kind == SideJob::Kind::copy) {
    std::memcpy(job.to, job.from, job.bytes);
    return;
  }
  if (job.kind == SideJob::Kind::compare) commit();
  saw_conflict_ |= !job.run(conversion(), 0, 1);
}

void CpuMover::commit() {
  const std::size_t padded_bytes = moves_pieces() ? 0 : pool().slot_bytes();
  const Conversion& how = conversion();
  waiting_bytes_ = 0;
  for (const auto& [from, to, bytes] : std::span(pending_).first(std::exchange(waiting_, 0))) {
    const std::uint32_t count = how.converts ? how.samples_in(bytes) : bytes;
    converter_.move(from, count, to, bypass_cache_);
    const std::size_t written = std::size_t{count} * how.output_bytes;
    if (written < padded_bytes) std::memset(to + written, 0, padded_bytes - written);
  }
}

void CpuMover::mark() {
  commit();
  ++marks_;
}

void CpuMover::finalize(const Delivery& delivery, const SlotSet& present) {
  commit();
  if (!delivery.withheld) {
    const std::uint32_t slots = pool().slots();
    std::uint8_t* mask = pool().mask(delivery.buffer);
    std::memset(mask, 1, slots);
    for (std::uint32_t slot = 0; delivery.count < slots && slot < slots; ++slot) {
      if (present.contains(slot)) continue;
      mask[slot] = 0;
      const auto [first, bytes] = pool().extents().of(slot);
      std::memset(pool().data(delivery.buffer) + first, 0, bytes);
    }
    for (const ShortSlot& each : pool().notes(delivery.buffer).short_slots) mask[each.slot] = 0;
  }
  // Non-temporal stores are not ordered by the release in publish().
  if (bypass_cache_) finish_cpu_stores();
  pool().publish(delivery, std::nullopt);
}

}  // namespace gpuwire::detail
