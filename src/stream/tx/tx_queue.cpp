#include "stream/tx/tx_handle.h"

namespace gpuwire {

std::optional<TxBurst> TxQueue::acquire(std::chrono::nanoseconds timeout) noexcept {
  const auto transmitter = handle_->usable();
  return transmitter ? transmitter->acquire(timeout) : std::nullopt;
}

bool TxQueue::send(TxBurst burst) noexcept {
  const auto transmitter = handle_->usable();
  return transmitter && transmitter->submit(std::move(burst), std::nullopt);
}

bool TxQueue::send(TxBurst burst, CudaStream stream) noexcept {
  const auto transmitter = handle_->usable();
  return transmitter && transmitter->submit(std::move(burst), stream);
}

bool TxQueue::flush(std::chrono::nanoseconds timeout) noexcept {
  const auto transmitter = handle_->usable();
  return transmitter ? transmitter->flush(detail::deadline_after(timeout))
                     : !handle_->is_inherited();
}

TxCounters TxQueue::counters() const noexcept {
  const detail::TxAccounts& accounts = handle_->accounts;
  return {accounts.packets.get(), accounts.bytes.get(), accounts.bursts.get(),
          accounts.unsent.get()};
}

}  // namespace gpuwire
