#include "stream/tx/sender.h"

namespace gpuwire {

std::optional<TxBurst> TxQueue::acquire(std::chrono::nanoseconds timeout) noexcept {
  const auto transmitter = sender_->usable();
  return transmitter ? transmitter->acquire(timeout) : std::nullopt;
}

bool TxQueue::send(TxBurst burst) noexcept {
  const auto transmitter = sender_->usable();
  return transmitter && transmitter->submit(std::move(burst), std::nullopt);
}

bool TxQueue::send(TxBurst burst, CudaStream stream) noexcept {
  const auto transmitter = sender_->usable();
  return transmitter && transmitter->submit(std::move(burst), stream);
}

bool TxQueue::flush(std::chrono::nanoseconds timeout) noexcept {
  const auto transmitter = sender_->usable();
  return transmitter ? transmitter->flush(detail::deadline_after(timeout))
                     : !sender_->is_inherited();
}

TxCounters TxQueue::counters() const noexcept {
  const detail::TxAccounts& accounts = sender_->accounts;
  return {accounts.packets.get(), accounts.bytes.get(), accounts.bursts.get(),
          accounts.unsent.get()};
}

}  // namespace gpuwire
