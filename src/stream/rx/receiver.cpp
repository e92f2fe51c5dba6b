#include "stream/rx/receiver.h"

#include <algorithm>

#include "stream/rx/rx_poller.h"

namespace gpuwire {
namespace detail {

void Receiver::start(std::shared_ptr<ChunkPool> bursts, RxPoller* polled) {
  if (bursts_.get() != bursts) bursts_.set(std::move(bursts));
  polled_ = polled;
  input_ended_ = false;
  changed_.notify();
}

TimePoint Receiver::service() {
  TimePoint next = kNever;
  for (const auto& stage : stages_) {
    if (!stage->has_thread()) next = std::min(next, stage->service());
  }
  return next;
}

void Receiver::finish_stages() {
  for (const auto& stage : stages_) {
    if (!stage->has_thread()) stage->run();
  }
}

void Receiver::end_input() {
  polled_ = nullptr;
  if (const auto bursts = bursts_.get()) bursts->filled().close();
  input_ended_ = true;
  changed_.notify();
}

std::optional<std::uint32_t> Receiver::await_chunk(ChunkPool& bursts, TimePoint deadline) {
  std::optional<std::uint32_t> chunk = bursts.filled().try_pop();
  while (!chunk) {
    RxPoller* const polled = polled_;
    if (polled != nullptr) polled->poll();
    // A live change may turn the poller over to this thread, so it does not sleep for long.
    chunk = polled != nullptr ? bursts.filled().try_pop()
                              : bursts.filled().pop(std::min(deadline, deadline_after(100ms)));
    if (chunk || bursts.filled().ended() || Clock::now() >= deadline) break;
  }
  return chunk;
}

std::optional<Burst> Receiver::next(Duration timeout, std::optional<CudaStream> stream) noexcept {
  const TimePoint deadline = deadline_after(timeout);
  std::shared_ptr<ChunkPool> bursts;
  changed_.wait_until(deadline, [&] { return (bursts = bursts_.get()) || input_ended_; });
  const std::optional<std::uint32_t> chunk = bursts ? await_chunk(*bursts, deadline) : std::nullopt;
  if (!chunk) return std::nullopt;
  ChunkPool& pool = *bursts;
  Burst burst(std::move(bursts), *chunk, stream);
  try {
    // At most one short copy is outstanding, so waiting for it keeps the API simple at little cost.
    if (const GpuEvent* copy = pool.hold_of(*chunk)) copy->wait();
  } catch (const Error&) {
    return std::nullopt;  // The GPU has failed. The poller meets the same failure, and reports it.
  }
  return burst;
}

bool Receiver::ended() const {
  const auto bursts = bursts_.get();
  return bursts ? bursts->filled().ended() : input_ended_.load();
}

}  // namespace detail

std::optional<Burst> RxQueue::next(std::chrono::nanoseconds timeout) noexcept {
  if (receiver_->is_inherited()) return std::nullopt;
  return receiver_->next(timeout, std::nullopt);
}

std::optional<Burst> RxQueue::next(std::chrono::nanoseconds timeout, CudaStream stream) noexcept {
  if (receiver_->is_inherited()) return std::nullopt;
  return receiver_->next(timeout, stream);
}

bool RxQueue::ended() const noexcept {
  return receiver_->is_inherited() || receiver_->ended();
}

RxCounters RxQueue::counters() const {
  const detail::QueueAccounts& accounts = receiver_->accounts();
  return {accounts.packets.get(),
          accounts.bytes.get(),
          accounts.bursts.get(),
          {{"checksum", accounts.checksum.get()},
           {"kernel", accounts.kernel.get()},
           {"no_buffer", accounts.no_buffer.get()},
           {"oversize", accounts.oversize.get()},
           {"unmatched", accounts.unmatched.get()}}};
}

}  // namespace gpuwire
