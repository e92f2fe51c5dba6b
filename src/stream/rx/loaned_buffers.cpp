#include "stream/rx/loaned_buffers.h"

namespace gpuwire::detail {

Loans::Loans(RxEngine& engine, const Lending& lending)
    : engine_(engine), lending_(lending), loans_(lending.most), debts_(lending.most) {
  for (Loan& loan : loans_) unused_.push(loan);
  for (Debt& debt : debts_) settled_.push(debt);
}

bool Loans::admit(ChunkPool& pool) const {
  if (lending_.most == 0 || pool.segments().size() != 1 || pool.segments()[0].on_device() ||
      (pool.gpu() && pool.gpu() != lending_.pinned_for))
    return false;
  pool.refer_to(lending_.memory);
  return true;
}

void Loans::await(const std::shared_ptr<ChunkPool>& pool, std::uint32_t chunk, List& list) {
  Debt& debt = settled_.pop();
  debt = {pool, chunk, pool->turn_of(chunk), std::exchange(list, {})};
  open_.push(debt);
}

void Loans::reclaim() {
  while (!open_.empty()) {
    Debt& debt = open_.pop();
    // It goes to the back, so that a burst which is held for long blocks no others.
    if (!debt.pool->is_past(debt.chunk, debt.turn)) return open_.push(debt);
    while (!debt.loans.empty()) {
      Loan& loan = debt.loans.pop();
      engine_.give_back(loan.token);
      unused_.push(loan);
    }
    debt.pool.reset();
    settled_.push(debt);
  }
}

}  // namespace gpuwire::detail
