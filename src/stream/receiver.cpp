#include "stream/receiver.h"

#include <algorithm>

namespace gpuwire {
namespace detail {

TimePoint Receiver::service(TimePoint caught_up) {
  TimePoint next = kNever;
  for (const auto& stage : stages_) next = std::min(next, stage->service(caught_up));
  return next;
}

void Receiver::run(Notes& notes) {
  const auto has_work = [&] {
    return input_ended_ || std::any_of(stages_.begin(), stages_.end(),
                                       [](auto& stage) { return stage->has_chunk(); });
  };
  notes.guard([&] {
    while (!input_ended_) doorbell_.wait_until(service(Clock::now()), has_work);
  });
  finish(notes);
}

void Receiver::end_input() {
  input_ended_ = true;
  doorbell_.ring();
  ended_bell_.ring();
}

void Receiver::finish(Notes& notes) {
  for (const auto& stage : stages_) stage->finish(notes);
}

std::optional<Burst> Receiver::next(Duration timeout, std::optional<CudaStream> stream) noexcept {
  const TimePoint deadline = deadline_after(timeout);
  if (!bursts_) {
    ended_bell_.wait_until(deadline, [&] { return input_ended_.load(); });
    return std::nullopt;
  }
  const std::optional<std::uint32_t> chunk = bursts_->filled().pop(deadline);
  if (!chunk) return std::nullopt;
  Burst burst(bursts_, *chunk, stream);
  try {
    // At most one short copy is outstanding, so waiting for it keeps the API simple at little cost.
    if (const GpuEvent* copy = bursts_->hold_of(*chunk)) copy->wait();
  } catch (const Error&) {
    return std::nullopt;  // The GPU has failed. The port meets the same failure, and reports it.
  }
  return burst;
}

bool Receiver::ended() const {
  return bursts_ ? bursts_->filled().ended() : input_ended_.load();
}

}  // namespace detail

std::optional<Burst> RxQueue::next(std::chrono::nanoseconds timeout) noexcept {
  return receiver_->next(timeout, std::nullopt);
}

std::optional<Burst> RxQueue::next(std::chrono::nanoseconds timeout, CudaStream stream) noexcept {
  return receiver_->next(timeout, stream);
}

bool RxQueue::ended() const noexcept {
  return receiver_->ended();
}

RxCounters RxQueue::counters() const {
  const detail::QueueAccounts& accounts = receiver_->accounts();
  return {accounts.packets.get(),
          accounts.bytes.get(),
          accounts.bursts.get(),
          {{"kernel", accounts.kernel.get()},
           {"no_buffer", accounts.no_buffer.get()},
           {"oversize", accounts.oversize.get()},
           {"unmatched", accounts.unmatched.get()}}};
}

}  // namespace gpuwire
