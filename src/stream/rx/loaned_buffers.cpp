#include "stream/rx/loaned_buffers.h"

namespace gpuwire::detail {

LoanedBuffers::LoanedBuffers(RxEngine& engine, const Lending& lending)
    : engine_(engine),
      lending_(lending),
      loans_(lending.is_in_order ? 0 : lending.most),
      chunk_loans_(loans_.size()) {
  for (Loan& loan : loans_) unused_.push(loan);
  for (ChunkLoans& loaned : chunk_loans_) unused_chunk_loans_.push(loaned);
}

bool LoanedBuffers::admit(ChunkPool& pool) const {
  if (lending_.most == 0 || lending_.is_in_order || lending_.split != 0 ||
      pool.segments().size() != 1 || pool.segments()[0].on_device() ||
      (pool.gpu() && pool.gpu() != lending_.pinned_for))
    return false;
  pool.refer_to(lending_.memory);
  return true;
}

bool LoanedBuffers::can_hold(const ChunkPool::Spec& chunks) const {
  if (!lending_.is_for_every_packet || lending_.is_in_order) return false;
  std::size_t on_host = 0;
  for (const ChunkPool::Segment& segment : chunks.segments) {
    if (segment.placement.gpu() && segment.placement.gpu() != lending_.pinned_for) return false;
    const bool is_body = &segment == &chunks.segments.back() && lending_.split != 0;
    if (segment.on_device() != is_body) return false;
    on_host += is_body ? 0 : segment.bytes;
  }
  return lending_.split == 0 || (lending_.has_room_before_body && on_host <= lending_.split);
}

void LoanedBuffers::await(const std::shared_ptr<ChunkPool>& pool, std::uint32_t chunk, List& list) {
  ChunkLoans& loaned = unused_chunk_loans_.pop();
  loaned = {pool, chunk, pool->turn_of(chunk), std::exchange(list, {})};
  open_.push(loaned);
}

bool LoanedBuffers::try_reclaim(ChunkLoans& loaned) {
  if (!loaned.pool->is_past(loaned.chunk, loaned.turn)) return false;
  for (; !loaned.loans.empty(); ++available_) {
    Loan& loan = loaned.loans.pop();
    engine_.give_back({&loan.token, 1});
    unused_.push(loan);
  }
  loaned.pool.reset();
  unused_chunk_loans_.push(loaned);
  return true;
}

void LoanedBuffers::reclaim() {
  while (!open_.empty()) {
    ChunkLoans& loaned = open_.pop();
    // It goes to the back, so that a burst which is held for long blocks no others.
    if (!try_reclaim(loaned)) return open_.push(loaned);
  }
}

void LoanedBuffers::reclaim_all() {
  open_.remove_if([&](ChunkLoans& loaned) { return try_reclaim(loaned); });
}

}  // namespace gpuwire::detail
